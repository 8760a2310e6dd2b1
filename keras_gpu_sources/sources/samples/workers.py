"""The threads or processes that call a `SampleSource`'s function, and how long they live."""

import contextlib
import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

import cloudpickle
import loky

from keras_gpu_sources.devices import forks
from keras_gpu_sources.devices.finalisers import after_release
from keras_gpu_sources.feed.state import Unshared
from keras_gpu_sources.feed.threads import Threads
from keras_gpu_sources.sources import WORKER_FLAG
from keras_gpu_sources.sources.samples import process as sample_process
from keras_gpu_sources.sources.samples.making import Sample, SampleFunction, Task, make_samples


def _pickle(name: str, value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(
            f"{name} cannot be sent to another process: {error}. Create what cannot be pickled "
            "inside the function, or pass use_multiprocessing=False."
        ) from error


class Pool(ABC):
    """One set of workers. They end once neither the source nor a reader holds it."""

    def __init__(self, count: int, shutdown: Callable[[], object]) -> None:
        self.count = count
        self.readers: set[int] = set()
        self._is_given_up, self._forks = False, forks.depth
        self._at_the_end = after_release(shutdown)

    @property
    def is_usable(self) -> bool:
        return not self._is_given_up and self._forks == forks.depth

    def give_up(self) -> None:
        """Has the next reader start other workers, since these may be stalled or dead."""
        self._is_given_up = True

    @abstractmethod
    def submit(self, seed: int, tasks: list[Task], is_closed: Callable[[], bool]) -> Future[Any]:
        """Starts on `tasks`, which may be left unfinished once `is_closed()`."""

    def samples_of(self, future: Future[Any]) -> list[Sample]:
        return future.result()


class _ThreadPool(Pool):
    def __init__(self, function: SampleFunction, count: int) -> None:
        self._function, self._threads = function, Threads(count)
        super().__init__(count, self._threads.shutdown)

    def give_up(self) -> None:
        super().give_up()
        self._threads.is_given_up = True

    def submit(self, seed: int, tasks: list[Task], is_closed: Callable[[], bool]) -> Future[Any]:
        wanted = itertools.takewhile(lambda task: not is_closed(), tasks)
        return self._threads.submit(functools.partial(make_samples, self._function, seed, wanted))


class _CancellableFuture(loky.Future):
    """Before loky kills its workers it fails all futures, and a cancelled one would stop it."""

    def set_exception(self, exception: BaseException | None) -> None:
        with contextlib.suppress(InvalidStateError):
            super().set_exception(exception)


class _ProcessPool(Pool):
    def __init__(self, pickled_function: bytes, count: int) -> None:
        self._executor = loky.ProcessPoolExecutor(
            count,
            # A fresh interpreter: the fork of a process that holds CUDA is broken.
            context=loky.backend.get_context("loky"),
            initializer=sample_process.start,
            initargs=(pickled_function, os.getpid()),
            # A framework that the function imports must not take the GPU's memory.
            env={WORKER_FLAG: "1", "CUDA_VISIBLE_DEVICES": ""},
        )
        super().__init__(count, functools.partial(self._executor.shutdown, wait=False))

    def give_up(self) -> None:
        super().give_up()
        if not self.readers:
            self._at_the_end.cancel()
            self._executor.shutdown(wait=False, kill_workers=True)

    def submit(self, seed: int, tasks: list[Task], is_closed: Callable[[], bool]) -> Future[Any]:
        future = self._executor.submit(sample_process.make, seed, _pickle("An item", tasks))
        future.__class__ = _CancellableFuture
        return future

    def samples_of(self, future: Future[Any]) -> list[Sample]:
        if isinstance(result := future.result(), sample_process.Failure):
            raise result.as_error()
        return result


class Workers(Unshared):
    """A source's pool, which is started when first needed, and again when it has to be."""

    _started = ("_pool", "_pickled")

    def __init__(self, function: SampleFunction, count: int, use_processes: bool) -> None:
        self.count = count
        self._function = function
        self._use_processes = use_processes
        self._pickle_function()  # now, rather than at the first batch
        self._start()

    def _start(self) -> None:
        self._pool: Pool | None = None
        self._pickled = b""

    def _pickle_function(self) -> bytes:
        return _pickle("`function`", self._function) if self._use_processes else b""

    def pool(self) -> Pool:
        """Processes are replaced if the function's state has changed since they got their copy."""
        pool, pickled = self._pool, self._pickle_function()
        if pool is None or not pool.is_usable or pickled != self._pickled:
            if self._use_processes:
                pool = _ProcessPool(pickled, self.count)
            else:
                pool = _ThreadPool(self._function, self.count)
            self._pool, self._pickled = pool, pickled
        return pool
