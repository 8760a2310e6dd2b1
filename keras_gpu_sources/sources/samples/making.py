"""Calls a `SampleSource`'s function, and turns what it returns into arrays.

A worker process imports this module, so it must not import Keras.
"""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import optree

from keras_gpu_sources import current_sample
from keras_gpu_sources.devices.base import (
    copy_to_host,
    from_python_numbers,
    is_array,
    require_dense,
)

SampleFunction = Callable[[Any, np.random.Generator], Any]

# Keeps a seed's generators for samples apart from its permutations.
_SAMPLE = 0


class Task(NamedTuple):
    item: Any
    position: int  # among the items; with none, the sample number
    number: int  # counted over all passes
    attempt: int = 0  # how many items have failed in this place
    may_fail: bool = False  # whether an exception of the function is reported, and not raised
    failure: str = ""  # why the item could not be fetched
    is_padded: bool = False  # then `[]` is an array with no rows


class Sample(NamedTuple):
    position: int
    arrays: list[np.ndarray]
    structure: optree.PyTreeSpec
    failure: str = ""  # if there is one, there are no arrays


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
    return from_python_numbers(leaf)


def failure_of(error: Exception, position: int, shown: str = "") -> str:
    return f"item {position}{shown and f' ({shown})'}, which raised {type(error).__name__}: {error}"


def make_samples(function: SampleFunction, seed: int, tasks: Iterable[Task]) -> list[Sample]:
    samples = []
    for task in tasks:
        try:
            samples.append(_make_sample(function, seed, task))
        except Exception as error:
            error.add_note(f"Raised for item {task.position}: {_shown(task.item)}")
            if task.attempt:
                error.add_note(f"The {task.attempt} tries before it for this row were skipped.")
            raise
    return samples


def _make_sample(function: SampleFunction, seed: int, task: Task) -> Sample:
    if task.failure:
        return _failed(task, task.failure)
    key = (_SAMPLE, task.number, task.attempt) if task.attempt else (_SAMPLE, task.number)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
    try:
        with current_sample.making(seed, task.number):
            result = function(task.item, rng)
    except Exception as error:
        # Memory runs out by chance, so skipping for it would not replay.
        if not task.may_fail or isinstance(error, MemoryError):
            raise
        return _failed(task, failure_of(error, task.position, _shown(task.item)))
    if task.is_padded:
        result = optree.tree_map_with_path(_with_no_rows, result, is_leaf=_is_list_of_rows)
    leaves, structure = optree.tree_flatten(result, _is_list_of_numbers)
    if not leaves:
        raise TypeError("The function returned no array. Is a `return` missing?")
    return Sample(task.position, list(map(_as_array, leaves)), structure)


def _is_list_of_rows(value: Any) -> bool:
    return type(value) is list and all(map(_is_number_or_list, value))


def _with_no_rows(path: tuple, leaf: Any) -> Any:
    """The dtype counts only if no sample of the batch has a row."""
    if type(leaf) is not list or leaf:
        return leaf
    return np.zeros(0, np.int32 if path[-1:] == ("labels",) else np.float32)


def _failed(task: Task, failure: str) -> Sample:
    return Sample(task.position, [], optree.treespec_none(), failure)


def _shown(item: Any) -> str:
    text = repr(item)
    return text if len(text) <= 200 else f"{text[:200]}..."
