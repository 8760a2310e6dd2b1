"""Makes the next steps on a thread while the caller works on this one."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

from keras_gpu_sources.devices.finalisers import OnRelease
from keras_gpu_sources.kernels.cpu import workers

T = TypeVar("T")

# Keras never says that `fit` was interrupted, so a thread with nothing to do ends by itself.
_IDLE_SECONDS = 1.0


class _Worker(Generic[T]):
    """Runs `make` on each requested step, in order. Its thread starts whenever there is work."""

    def __init__(self, make: Callable[[int], T]) -> None:
        self._make = make
        self._requests: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None  # while one is running
        self._stopped = False

    def request(self, step: int) -> None:
        with self._lock:
            self._requests.put(step)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="kgs-prefetch")
                self._thread.start()

    def result(self) -> T:
        try:
            value, error = self._results.get()
        except KeyboardInterrupt:
            self.interrupt()
            raise
        if error is not None:
            raise error
        return value

    def interrupt(self) -> None:
        # Any other stop lets a launch end, since it may be updating a routine's state.
        if (thread := self._thread) is not None:
            workers.cancel_launches_of(thread)

    def stop(self) -> None:
        # Any thread may call this, also while an interrupted caller holds the lock.
        self._stopped = True
        self._requests.put(None)
        # The prefetch thread of a source that reads this one may be waiting for a result.
        self._results.put((None, CancelledError()))

    def _run(self) -> None:
        while not self._stopped:
            try:
                step = self._requests.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:  # or a request made just now would find no thread
                    if self._requests.empty():
                        self._thread = None
                        return
                continue
            if step is not None:
                try:
                    self._results.put((self._make(step), None))
                except BaseException as error:
                    self._results.put((None, error))
                    return


class Prefetched(Generic[T]):
    """Gives `make(step)` for each step, with `depth` more being made until `cleanup` is closed.

    The making begins at once. With `depth=0` there is no thread, and `take` does it.
    """

    def __init__(
        self,
        make: Callable[[int], T],
        steps: Iterable[int],
        depth: int,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._make, self._remaining, self._depth = make, iter(steps), depth
        self._worker, self._requested = _Worker(make) if depth else None, 0
        if self._worker:
            cleanup.callback(self._worker.stop)
            # A reader that is dropped is cleaned up a little later. No step may begin meanwhile.
            self._stops_at_once = OnRelease(setattr, self._worker, "_stopped", True)
            self._request(self._worker)

    def take(self) -> T:
        if self._worker is None:
            return self._make(next(self._remaining))
        self._request(self._worker)
        self._requested -= 1
        return self._worker.result()

    def interrupt(self) -> None:
        """Ends a kernel that the thread is running on the CPU."""
        if self._worker:
            self._worker.interrupt()

    def _request(self, worker: _Worker[T]) -> None:
        for step in itertools.islice(self._remaining, self._depth + 1 - self._requested):
            worker.request(step)
            self._requested += 1
