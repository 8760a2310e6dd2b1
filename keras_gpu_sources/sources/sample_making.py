"""Calls a `SampleSource`'s function, and turns what it returns into arrays.

A worker process imports this module, so it must not import Keras.
"""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import optree

from keras_gpu_sources import current_sample
from keras_gpu_sources.devices.base import copy_to_host, is_array, require_dense

SampleFunction = Callable[[Any, np.random.Generator], Any]

# Keeps a seed's generators for samples apart from its permutations.
_SAMPLE = 0


class Task(NamedTuple):
    item: Any
    position: int  # among the items; with none, the sample number
    number: int  # counted over all passes


class Sample(NamedTuple):
    position: int
    arrays: list[np.ndarray]
    structure: optree.PyTreeSpec


def _is_list_of_numbers(value: Any) -> bool:
    return type(value) is list and bool(value) and all(map(_is_number_or_list, value))


def _is_number_or_list(value: Any) -> bool:
    return isinstance(value, numbers.Number) or _is_list_of_numbers(value)


def _as_array(leaf: Any) -> np.ndarray:
    if is_array(leaf):
        # A copy, because the function may fill the same array again for its next sample.
        return copy_to_host(leaf)
    if not _is_number_or_list(leaf):
        require_dense(leaf)
        raise TypeError(
            "A sample must be made of arrays and numbers, as `x`, `(x, y)` or "
            f"`(x, y, sample_weight)`. Received: {type(leaf).__name__}"
        )
    # Python's numbers have no dtype, and 32 bits is what Keras computes in.
    kind = np.asarray(leaf).dtype.kind
    return np.asarray(leaf, {"f": np.float32, "i": np.int32, "u": np.int32}.get(kind))


def make_samples(function: SampleFunction, seed: int, tasks: Iterable[Task]) -> list[Sample]:
    samples = []
    for item, position, number in tasks:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_SAMPLE, number)))
        try:
            with current_sample.making(seed, number):
                leaves, structure = optree.tree_flatten(function(item, rng), _is_list_of_numbers)
            if not leaves:
                raise TypeError("The function returned no array. Is a `return` missing?")
            samples.append(Sample(position, list(map(_as_array, leaves)), structure))
        except Exception as error:
            shown = repr(item)
            shown = shown if len(shown) <= 200 else f"{shown[:200]}..."
            error.add_note(f"Raised for item {position}: {shown}")
            raise
    return samples
