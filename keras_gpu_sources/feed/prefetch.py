"""Makes the next steps on a thread while the caller works on this one."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from keras_gpu_sources.devices.finalisers import OnRelease
from keras_gpu_sources.kernels import workers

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
            # Any other stop lets a launch end, since it may be updating a routine's state.
            if (thread := self._thread) is not None:
                workers.cancel_launches_of(thread)
            raise
        if error is not None:
            raise error
        return value

    def stop(self) -> None:
        # Any thread may call this, also while an interrupted caller holds the lock.
        self._stopped = True
        self._requests.put(None)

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


def prefetched(
    make: Callable[[int], T], steps: Iterable[int], depth: int, cleanup: contextlib.ExitStack
) -> Generator[T, None, None]:
    """Yields `make(step)` for each step, with `depth` more being made until `cleanup` is closed.

    With `depth=0` there is no thread.
    """
    if depth == 0:
        for step in steps:
            yield make(step)
        return
    worker, remaining, requested = _Worker(make), iter(steps), 0
    cleanup.callback(worker.stop)
    # A reader that is dropped is cleaned up a little later. No further step may begin meanwhile.
    _stops_at_once = OnRelease(setattr, worker, "_stopped", True)
    while True:
        for step in itertools.islice(remaining, depth + 1 - requested):
            worker.request(step)
            requested += 1
        if requested == 0:
            return
        requested -= 1
        yield worker.result()
