"""Makes the next steps on a thread while the caller works on this one."""

import contextlib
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
OnClose = Callable[[BaseException | None], None]

# Keras never says that `fit` was interrupted, so a thread with nothing to do ends by itself.
_IDLE_SECONDS = 1.0


class _Worker(Generic[T]):
    """Runs `make` on each requested step, in order. Its thread starts whenever there is work."""

    def __init__(self, make: Callable[[int], T], on_close: OnClose, settings: Around) -> None:
        self.make, self._on_close, self._settings = make, [on_close], settings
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

    def close(self, error: BaseException | None = None) -> None:
        # Any thread may call this, also while an interrupted caller holds the lock.
        try:
            on_close, self._stopped = self._on_close.pop(), True
        except IndexError:
            return
        # Any stop but Ctrl-C lets a launch end, since it may be updating a routine's state.
        if isinstance(error, KeyboardInterrupt) and (thread := self._thread) is not None:
            workers.cancel_launches_of(thread)
        self._requests.put(None)
        # The prefetch thread of a source that reads this one may be waiting for a result.
        self._results.put((None, CancelledError()))
        on_close(error)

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
                    self._results.put((self.make(step), None))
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
        on_close: OnClose,
        settings: Around = contextlib.nullcontext,
    ) -> None:
        self._worker = worker = _Worker(make, on_close, settings)
        self._remaining, self._depth, self._requested = iter(steps), depth, 0
        self._if_dropped = after_release(worker.close)
        # One that is dropped is closed a little later. No step may begin meanwhile.
        self._stops_at_once = OnRelease(setattr, worker, "_stopped", True)
        if depth:
            self._request()

    def take(self) -> T:
        if not self._depth:
            return self._worker.make(next(self._remaining))
        self._request()
        self._requested -= 1
        return self._worker.result()

    def close(self, error: BaseException | None = None) -> None:
        self._worker.close(error)
        self._if_dropped.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self.close(error)

    def _request(self) -> None:
        for step in itertools.islice(self._remaining, self._depth + 1 - self._requested):
            self._worker.request(step)
            self._requested += 1
