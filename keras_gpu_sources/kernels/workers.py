"""Spreads a launch over the CPU's cores.

Numba's own thread pool is no use here: its default layer aborts the process when two threads
enter it at once, and its OpenMP layer does so after a fork.
"""

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import numba
import numpy as np

from keras_gpu_sources.kernels.shapes import LaunchShape

# A plan is an int64 array that the threads of a launch share. Native code takes the next
# CHUNK units of work by adding to NEXT atomically, until it reaches TOTAL.
NEXT, TOTAL, CHUNK, SHARED_BYTES, BLOCK, GRID = 0, 1, 2, 3, 4, 7

# A task works on a plan with the GIL released, and returns how many units it did.
Task = Callable[[np.ndarray], int]

# Below this, waking another thread costs more than it saves.
_WORTH_SHARING_SECONDS = 200e-6
_CHUNKS_PER_CORE = 16

_T = TypeVar("_T")


class Scheduler:
    """Runs the launches of one compiled kernel, and learns whether they are worth sharing."""

    def __init__(self, whole_blocks: bool) -> None:
        # Threads that never meet can be split anywhere, so even one block uses every core.
        self._whole_blocks = whole_blocks
        self._seconds_per_unit = _WORTH_SHARING_SECONDS

    def run(self, task: Task, shape: LaunchShape) -> None:
        """Returns when every unit is done, and no other thread holds `task`."""
        cores = numba.config.NUMBA_NUM_THREADS
        if self._whole_blocks:
            total = busy = shape.blocks
        else:
            total, busy = shape.blocks * shape.threads_per_block, shape.busy_threads
        alone = min(cores, total) == 1 or self._seconds_per_unit * busy < _WORTH_SHARING_SECONDS
        chunk = total if alone else max(1, busy // (cores * _CHUNKS_PER_CORE))
        plan = np.array((0, total, chunk, shape.shared_memory, *shape.block, *shape.grid), np.int64)

        if alone:
            start = time.perf_counter()
            task(plan)
            seconds = time.perf_counter() - start
        else:
            seconds = _Job(task, plan).run(helpers=min(cores, total) - 1)
        # It falls slowly, so that a kernel whose launches are light and heavy in turn is shared.
        self._seconds_per_unit = max(seconds / busy, self._seconds_per_unit / 2)


class _Job:
    """A launch that helpers may join for as long as the caller is at work on it."""

    def __init__(self, task: Task, plan: np.ndarray) -> None:
        self._task: Task | None = task
        self._plan = plan
        self._changed = threading.Condition(threading.Lock())
        self._closed = False
        self._helping = 0
        self._seconds: list[float] = []
        self._errors: list[BaseException] = []

    def run(self, helpers: int) -> float:
        """Returns the time that all threads together spent on the task."""
        try:
            _pool.invite(self, helpers)
            self._work()
        finally:
            # A helper that is busy elsewhere is not waited for. It finds the job closed.
            with self._changed:
                self._closed = True
                self._changed.wait_for(lambda: not self._helping)
                self._task = None
        if self._errors:
            del self._errors[1:]
            # Popped, or the error and its traceback would hold the arrays in a cycle.
            raise self._errors.pop()
        return sum(self._seconds)

    def help(self) -> None:
        with self._changed:
            if self._closed:
                return
            self._helping += 1
        try:
            self._work()
        finally:
            with self._changed:
                self._helping -= 1
                self._changed.notify()

    def _work(self) -> None:
        assert self._task is not None
        start = time.perf_counter()
        try:
            if self._task(self._plan):
                self._seconds.append(time.perf_counter() - start)
        except BaseException as error:
            # The other threads stop after the chunk that they are on.
            self._plan[TOTAL] = 0
            self._errors.append(error)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def invite(self, job: _Job, helpers: int) -> None:
        with self._lock:
            while self._size < helpers:
                threading.Thread(target=self._serve, name="kgs-kernel", daemon=True).start()
                self._size += 1
        for _ in range(helpers):
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def on_fresh_stack(function: Callable[[], _T]) -> _T:
    """Calls `function` on a new thread, and waits for it.

    Numba's compiler leaves caught exceptions behind in cycles and caches. Each holds every frame
    that led to it, so compiling on the caller's stack would keep the caller's arrays alive.
    """
    outcome: Future[_T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name="kgs-compile", daemon=True).start()
    return outcome.result()
