"""The threads or processes that call a `SampleSource`'s function.

A worker process imports this module, so it must not import Keras.
"""

import numbers
import os
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cloudpickle
import loky
import numpy as np
import optree

from keras_gpu_sources import current_sample
from keras_gpu_sources.devices.base import copy_to_host, is_array
from keras_gpu_sources.sources import WORKER_FLAG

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
        raise TypeError(
            "A sample must be made of arrays and numbers, as `x`, `(x, y)` or "
            f"`(x, y, sample_weight)`. Received: {type(leaf).__name__}"
        )
    # Python's numbers have no dtype, and 32 bits is what Keras computes in.
    kind = np.asarray(leaf).dtype.kind
    return np.asarray(leaf, {"f": np.float32, "i": np.int32, "u": np.int32}.get(kind))


def _make_samples(function: SampleFunction, seed: int, tasks: list[Task]) -> list[Sample]:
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


_process_function: dict[str, Any] = {}


def _start_process(pickled_function: bytes, parent: int) -> None:
    _process_function["pickled"] = pickled_function
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that is killed cannot shut its workers down."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _make_samples_in_process(seed: int, tasks: list[Task]) -> list[Sample]:
    # Loaded here and not at the start, so that a failure reaches the caller as an exception.
    if "loaded" not in _process_function:
        _process_function["loaded"] = pickle.loads(_process_function["pickled"])
    return _make_samples(_process_function["loaded"], seed, tasks)


class Workers:
    """A pool that is started when first needed, and again after a worker has died."""

    def __init__(self, function: SampleFunction, count: int, use_processes: bool) -> None:
        self.count = count
        self._function = function
        self._use_processes = use_processes
        self._executor: Executor | None = None
        self._pickled = self._pickle() if use_processes else b""

    def _pickle(self) -> bytes:
        try:
            return cloudpickle.dumps(self._function)
        except Exception as error:
            raise TypeError(
                f"`function` cannot be sent to another process: {error}. Create what it cannot "
                "pickle inside the function, or pass use_multiprocessing=False."
            ) from error

    def refresh(self) -> None:
        """Restarts the processes if the function's state has changed since they got their copy."""
        if self._use_processes and (pickled := self._pickle()) != self._pickled:
            self._pickled = pickled
            self.discard()

    def discard(self) -> None:
        self._executor = None  # it finishes its work and shuts down when it is collected

    def submit(self, seed: int, tasks: list[Task]) -> "Future[list[Sample]]":
        executor = self._executor = self._executor or self._start()
        if self._use_processes:
            return executor.submit(_make_samples_in_process, seed, tasks)
        return executor.submit(_make_samples, self._function, seed, tasks)

    def _start(self) -> Executor:
        if not self._use_processes:
            return ThreadPoolExecutor(self.count, thread_name_prefix="kgs-sample")
        return loky.ProcessPoolExecutor(
            self.count,
            # A fresh interpreter: the fork of a process that holds CUDA is broken.
            context=loky.backend.get_context("loky"),
            initializer=_start_process,
            initargs=(self._pickled, os.getpid()),
            # A framework that the function imports must not take the GPU's memory.
            env={WORKER_FLAG: "1", "CUDA_VISIBLE_DEVICES": ""},
        )
