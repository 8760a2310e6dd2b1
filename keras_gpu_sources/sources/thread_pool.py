"""The worker threads of a source.

Python does not exit until the threads of a `ThreadPoolExecutor` have ended, so with those a stalled
sample would outlast a Ctrl-C.
"""

import atexit
import os
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import loky

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.finalisers import after_release
from keras_gpu_sources.feed.runtime import Runtime

MOST_THREADS = 1024
_Jobs = queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]] | None]
# Each with its pool's `is_given_up`.
_unfinished: dict[futures.Future[Any], threading.Event] = {}


def worker_count(workers: int | None, most: int) -> int:
    """The argument `workers`, by default one for each core."""
    cores = loky.cpu_count()
    if workers is None:
        return cores
    return arguments.size("workers", workers, max(most, cores), "each one takes memory")


class ThreadPool:
    """Runs jobs on up to `count` threads, which start as needed and end once it is dropped."""

    def __init__(self, count: int) -> None:
        self.count, self._started = count, 0
        self._jobs: _Jobs = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.is_given_up = threading.Event()  # then its threads may be stalled
        self._at_the_end = after_release(lambda jobs=self._jobs: jobs.put(None))  # type: ignore[misc]

    @classmethod
    def of(cls, runtime: Runtime, count: int) -> "ThreadPool":
        if runtime.keep("threads", lambda: cls(count)).is_given_up.is_set():
            runtime.drop("threads")
        return runtime.keep("threads", lambda: cls(count))

    def submit(self, job: Callable[[], Any]) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        _unfinished[future] = self.is_given_up
        self._jobs.put((future, job))
        with self._lock:
            if self._started < self.count:
                threading.Thread(None, _serve, "kgs-sample", (self._jobs,), daemon=True).start()
                self._started += 1
        return future


def _serve(jobs: _Jobs) -> None:
    while _run_next(jobs):
        pass
    jobs.put(None)  # for the next thread


def _run_next(jobs: _Jobs) -> bool:
    if (entry := jobs.get()) is None:
        return False
    future, job = entry
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
    del _unfinished[future]
    return True


@atexit.register
def _finish() -> None:
    """A thread that is cut off at exit could leave a file half written, or crash a framework."""
    running = {future: flag for future, flag in _unfinished.copy().items() if not future.cancel()}
    futures.wait([future for future, is_given_up in running.items() if not is_given_up.is_set()])
    futures.wait(running, timeout=0.5)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
