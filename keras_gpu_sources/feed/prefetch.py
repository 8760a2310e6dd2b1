"""Makes the next steps on a thread while the caller works on this one."""

import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any, Generic, Self, TypeVar

from keras_gpu_sources.devices.finalisers import OnRelease, after_release
from keras_gpu_sources.feed.schedule import Around
from keras_gpu_sources.kernels.cpu import workers

T = TypeVar("T")

# Keras never says that `fit` was interrupted, so a thread with nothing to do ends by itself.
_IDLE_SECONDS = 1.0


class _Worker(Generic[T]):
    """Runs `make` on each requested step, in order. Its thread starts whenever there is work."""

    def __init__(self, make: Callable[[int], T], settings: Around) -> None:
        self._make, self._settings = make, settings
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
        value, error = self._results.get()
        if error is not None:
            raise error
        return value

    def stop(self, is_interrupted: bool) -> None:
        # Any thread may call this, also while an interrupted caller holds the lock.
        self._stopped = True
        # Any stop but Ctrl-C lets a launch end, since it may be updating a routine's state.
        if is_interrupted and (thread := self._thread) is not None:
            workers.cancel_launches_of(thread)
        self._requests.put(None)
        # The prefetch thread of a source that reads this one may be waiting for a result.
        self._results.put((None, CancelledError()))

    def _run(self) -> None:
        with self._settings():
            self._serve()

    def _serve(self) -> None:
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


class Prefetch(Generic[T]):
    """Gives `make(step)` for each step, with `depth` more being made. It may simply be dropped.

    The making begins at once, within `settings`. With `depth=0` there is no thread, and `take` does
    it. `on_close` is called once, with the error that has ended the reading, if any.
    """

    def __init__(
        self,
        make: Callable[[int], T],
        steps: Iterable[int],
        depth: int,
        on_close: Callable[[BaseException | None], None],
        settings: Around = contextlib.nullcontext,
    ) -> None:
        self._make, self._remaining, self._depth = make, iter(steps), depth
        self._worker, self._requested = _Worker(make, settings) if depth else None, 0
        self._close = functools.partial(_close_once, [(self._worker, on_close)])
        self._if_dropped = after_release(self._close)
        if self._worker:
            # One that is dropped is closed a little later. No step may begin meanwhile.
            self._stops_at_once = OnRelease(setattr, self._worker, "_stopped", True)
            self._request(self._worker)

    def take(self) -> T:
        if self._worker is None:
            return self._make(next(self._remaining))
        self._request(self._worker)
        self._requested -= 1
        return self._worker.result()

    def close(self, error: BaseException | None = None) -> None:
        self._close(error)
        self._if_dropped.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self.close(error)

    def _request(self, worker: _Worker[T]) -> None:
        for step in itertools.islice(self._remaining, self._depth + 1 - self._requested):
            worker.request(step)
            self._requested += 1


def _close_once(pending: list[Any], error: BaseException | None = None) -> None:
    try:
        worker, on_close = pending.pop()
    except IndexError:
        return
    if worker is not None:
        worker.stop(is_interrupted=isinstance(error, KeyboardInterrupt))
    on_close(error)
