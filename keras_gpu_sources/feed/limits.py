"""Refuses a size that could only hang or exhaust memory. docs/sources.md lists every limit."""

from typing import Any

from keras_gpu_sources import arguments


def size(name: str, value: Any, most: int, why: str, minimum: int = 1) -> int:
    """`value` as an int. `why` completes the sentence "It must be at most so many, since"."""
    whole = arguments.whole_number(name, value, minimum)
    if whole > most:
        arguments.refuse(name, f"at most {most}, since {why}", value)
    return whole
