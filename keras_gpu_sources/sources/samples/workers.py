"""The threads or processes that call a `SampleSource`'s function, and how long they live."""

import contextlib
import functools
import io
import itertools
import mmap
import os
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

import cloudpickle
import loky
import numpy as np

from keras_gpu_sources.devices.finalisers import after_release
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.sources import WORKER_FLAG
from keras_gpu_sources.sources.samples import making
from keras_gpu_sources.sources.samples.making import SampleFunction, Task, make_samples
from keras_gpu_sources.sources.thread_pool import ThreadPool


class _FunctionPickler(cloudpickle.Pickler):
    """Sends a memory map, or a view of one, by its path. Pickle would read the whole file."""

    def reducer_override(self, value: Any) -> Any:
        whole: Any = value if type(value) in (np.ndarray, np.memmap) and value.size else None
        while whole is not None and not isinstance(getattr(whole, "base", None), mmap.mmap):
            whole = getattr(whole, "base", None)
        # With the mode "c", the array may hold what the file does not.
        if (
            isinstance(whole, np.memmap)
            and whole.mode != "c"
            and os.path.isfile(whole.filename or "")
        ):
            view = value.shape, value.dtype, value.ctypes.data - whole.ctypes.data, value.strides
            return making.mapped, (whole.filename, whole.offset, whole.nbytes, *view)
        return super().reducer_override(value)


def pickled(name: str, value: Any, pickler: type = _FunctionPickler) -> bytes:
    try:
        pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except Exception as error:
        raise TypeError(
            f"{name} cannot be sent to another process: {error}. Create what cannot be pickled "
            "inside the function, or pass use_multiprocessing=False."
        ) from error


class Threads:
    def __init__(self, function: SampleFunction, threads: ThreadPool) -> None:
        self._function, self._threads = function, threads
        self.readers: set[int] = set()

    def give_up(self) -> None:
        """Has the next reading start other workers, since these may be stalled or dead."""
        self._threads.is_given_up.set()

    def submit(self, seed: int, tasks: list[Task], is_closed: Callable[[], bool]) -> Future[Any]:
        """Starts on `tasks`, which may be left unfinished once `is_closed()`."""
        wanted = itertools.takewhile(lambda task: not is_closed(), tasks)
        return self._threads.submit(functools.partial(make_samples, self._function, seed, wanted))


class _CancellableFuture(loky.Future):
    """Before loky kills its workers it fails all futures, and a cancelled one would stop it."""

    def set_exception(self, exception: BaseException | None) -> None:
        with contextlib.suppress(InvalidStateError):
            super().set_exception(exception)


class Processes:
    """Like `Threads`. They end once neither the source nor a reading holds them."""

    def __init__(self, pickled_function: bytes, count: int) -> None:
        self._executor = loky.ProcessPoolExecutor(
            count,
            # A fresh interpreter: the fork of a process that holds CUDA is broken.
            context=loky.backend.get_context("loky"),
            initializer=making.start,
            initargs=(pickled_function, os.getpid()),
            # A framework that the function imports must not take the GPU's memory.
            env={WORKER_FLAG: "1", "CUDA_VISIBLE_DEVICES": ""},
        )
        self.readers: set[int] = set()
        self.is_given_up = False
        self._at_the_end = after_release(functools.partial(self._executor.shutdown, wait=False))

    def give_up(self) -> None:
        self.is_given_up = True
        if not self.readers:
            self._at_the_end.cancel()
            self._executor.shutdown(wait=False, kill_workers=True)

    def submit(self, seed: int, tasks: list[Task], is_closed: Callable[[], bool]) -> Future[Any]:
        sent = pickled("An item", tasks, cloudpickle.Pickler)
        future = self._executor.submit(making.make, seed, sent)
        future.__class__ = _CancellableFuture
        return future


def start(
    function: SampleFunction, count: int, use_processes: bool, runtime: Runtime
) -> Threads | Processes:
    """A source keeps its workers. Processes are replaced if the function's state has changed."""
    if not use_processes:
        return Threads(function, ThreadPool.of(runtime, count))
    state = pickled("`function`", function)
    make = functools.partial(Processes, state, count)
    if runtime.keep("processes", make, state).is_given_up:
        runtime.drop("processes")
    return runtime.keep("processes", make, state)
