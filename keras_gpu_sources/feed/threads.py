"""The worker threads of a `SampleSource`.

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

_unfinished: dict[futures.Future[Any], "Threads"] = {}


class Threads:
    """Runs jobs on up to `count` threads, which start as they are needed."""

    def __init__(self, count: int) -> None:
        self._count, self._started = count, 0
        self._jobs: queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.is_given_up = False

    def submit(self, job: Callable[[], Any]) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        _unfinished[future] = self
        self._jobs.put((future, job))
        with self._lock:
            if self._started < self._count:
                threading.Thread(target=self._serve, name="kgs-sample", daemon=True).start()
                self._started += 1
        return future

    def shutdown(self) -> None:
        """Has the threads end once the jobs that are queued are done."""
        self._jobs.put(None)

    def _serve(self) -> None:
        while self._run_next():
            pass
        self._jobs.put(None)  # for the next thread

    def _run_next(self) -> bool:
        if (entry := self._jobs.get()) is None:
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
    running = {future: pool for future, pool in _unfinished.copy().items() if not future.cancel()}
    futures.wait([future for future, pool in running.items() if not pool.is_given_up])
    futures.wait(running, timeout=0.5)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
