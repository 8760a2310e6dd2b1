"""Spreads the rows of one batch over a source's threads."""

import threading
from collections.abc import Callable, Iterable
from concurrent import futures

from keras_gpu_sources.sources.thread_pool import ThreadPool


def for_each(
    threads: ThreadPool, work: Callable[[int], None], rows: Iterable[int], closed: futures.Future
) -> None:
    """Calls `work` for each row, and raises the error of the first row that has one."""
    job = _SharedRows(work, list(rows), threads.count)
    try:
        for _ in range(job.shares):
            threads.submit(job.take_rows)
        futures.wait((job.done, closed), return_when=futures.FIRST_COMPLETED)
    finally:
        # A thread that still held the batch would look as if the routine had kept it, and cost
        # a copy. One that is stalled does hold it, and so writes to nobody else's memory.
        job.work = None
    if not job.done.done():
        raise futures.CancelledError  # which ends the prefetch thread, and which nobody reads
    if job.errors:
        error = job.errors[min(job.errors)]
        job.errors.clear()
        try:
            raise error
        finally:
            del error  # or it and this frame would keep each other, and the batch, alive


class _SharedRows:
    """Each thread takes the next row as it comes free, since rows differ in their cost."""

    def __init__(self, work: Callable[[int], None], rows: list[int], threads: int) -> None:
        self.work: Callable[[int], None] | None = work
        self.shares = self._working = max(min(threads, len(rows)), 1)
        self.errors: dict[int, BaseException] = {}
        self.done: futures.Future[None] = futures.Future()
        self._rows, self._lock = iter(rows), threading.Lock()

    def take_rows(self) -> None:
        while not self.errors and self._take_one():
            pass
        with self._lock:
            self._working -= 1
            if not self._working:
                self.done.set_result(None)

    def _take_one(self) -> bool:
        with self._lock:
            work, row = self.work, next(self._rows, None)
        if work is None or row is None:
            return False
        try:
            work(row)
        except BaseException as error:
            self.errors[row] = error
        return True
