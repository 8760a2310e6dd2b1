"""Calls a traced TensorFlow function without matching its arguments to its signature again."""

from typing import Any


def call(function: Any, tensors: list[Any]) -> Any:
    """The matching takes as long as several steps of a small model."""
    return function._call_flat(tensors, function.captured_inputs)
