"""What a worker runs: it calls a `SampleSource`'s function, and turns the result into arrays.

A worker process imports this module, so it must not import Keras.
"""

import copyreg
import numbers
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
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


_function: dict[str, Any] = {}


def start(pickled_function: bytes, parent: int) -> None:
    # A terminal or a notebook sends Ctrl-C to the workers too. What follows is up to the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _function["pickled"] = pickled_function
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def mapped(
    path: str, first: int, nbytes: int, shape: tuple, dtype: np.dtype, offset: int, strides: tuple
) -> np.ndarray:
    """A read-only view of the `nbytes` of a file that begin at `first`."""
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r", first, nbytes), offset, strides)


def _exit_with(parent: int) -> None:
    """A parent that is killed cannot shut its workers down."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def make(seed: int, pickled_tasks: bytes) -> list[Sample]:
    # Both are loaded here: the pool takes whatever it cannot load itself for a worker's death.
    try:
        if "loaded" not in _function:
            _function["loaded"] = pickle.loads(_function["pickled"])
        return make_samples(_function["loaded"], seed, pickle.loads(pickled_tasks))
    except Exception as error:
        if not _survives_pickling(error):  # its constructor may not take its `args`
            copyreg.pickle(kind := type(error), lambda e: (kind.__new__, (kind, *e.args), vars(e)))
        if _survives_pickling(error):
            raise
        substitute = RuntimeError(f"A worker process raised {type(error).__name__}: {error}")
        substitute.__notes__ = getattr(error, "__notes__", [])
        raise substitute from error


def _survives_pickling(error: Exception) -> bool:
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return False
    has_notes = hasattr(copy, "__notes__") == hasattr(error, "__notes__")
    return type(copy) is type(error) and str(copy) == str(error) and has_notes
