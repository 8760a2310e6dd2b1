"""Spreads a launch over the CPU's cores.

Numba's own thread pool is no use here: its default layer aborts the process when two threads
enter it at once, and its OpenMP layer does so after a fork.
"""

import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import numba
import numpy as np

from keras_gpu_sources.kernels.launch_checks import LaunchShape

# A plan is an int64 array that the threads of a launch share. Native code takes the next
# CHUNK units of work by adding to NEXT atomically, until it reaches TOTAL. A TOTAL of 0 stops it
# after the unit that it is on.
NEXT, TOTAL, CHUNK, SHARED_BYTES, BLOCK, GRID = 0, 1, 2, 3, 4, 7
PLAN_WORDS = 10

# A task works on a plan with the GIL released, and returns how many units it did.
Task = Callable[[np.ndarray], int]

# Below this, waking another thread costs more than it saves.
WORTH_SHARING_SECONDS = 200e-6
CHUNKS_PER_CORE = 16
# The main thread cannot hear Ctrl-C in native code. So it first times a small share of a launch,
# and leaves one that will take longer than this to the helpers.
_LONG_SECONDS, _TRIAL_SHARE = 0.2, 256

_T = TypeVar("_T")


_plans: dict[threading.Thread, np.ndarray] = {}
_cancelled: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def cancel_launches_of(thread: threading.Thread) -> None:
    """Makes the launch that `thread` is in, and any later one, end soon in `KeyboardInterrupt`."""
    _cancelled.add(thread)
    if (plan := _plans.get(thread)) is not None:
        plan[TOTAL] = 0


class Scheduler:
    """Runs the launches of one compiled kernel, and learns whether they are worth sharing."""

    def __init__(self, whole_blocks: bool) -> None:
        # Threads that never meet can be split anywhere, so even one block uses every core.
        self._whole_blocks = whole_blocks
        self._seconds_per_unit = WORTH_SHARING_SECONDS

    def run(self, task: Task, shape: LaunchShape) -> None:
        """Returns when every unit is done, and no other thread holds `task`."""
        cores = numba.config.NUMBA_NUM_THREADS
        if self._whole_blocks:
            total = busy = shape.blocks
        else:
            total, busy = shape.blocks * shape.threads_per_block, shape.busy_threads
        cores = min(cores, total)
        alone = cores == 1 or self._seconds_per_unit * busy < WORTH_SHARING_SECONDS
        chunk = total if alone else max(1, busy // (cores * CHUNKS_PER_CORE))
        plan = np.array((0, total, chunk, shape.shared_memory, *shape.block, *shape.grid), np.int64)
        thread = threading.current_thread()
        _plans[thread] = plan
        try:
            if _cancelled and thread in _cancelled:
                raise KeyboardInterrupt
            if thread is threading.main_thread():
                seconds = _run_interruptibly(task, plan, busy, cores, alone)
            else:
                seconds = _timed(task, plan) if alone else _Job(task, plan).run(cores - 1)
        finally:
            del _plans[thread]
        if not plan[TOTAL]:
            raise KeyboardInterrupt  # or the caller would go on with arrays that are half written
        # It falls slowly, so that a kernel whose launches are light and heavy in turn is shared.
        self._seconds_per_unit = max(seconds / busy, self._seconds_per_unit / 2)


def share(task: Task, units: int, cores: int) -> None:
    """For work that is known to be short, and that takes its units one at a time."""
    plan = np.zeros(PLAN_WORDS, np.int64)
    plan[TOTAL] = units
    if cores > 1:
        _Job(task, plan).run(cores - 1)
    else:
        task(plan)


def _timed(task: Task, plan: np.ndarray) -> float:
    start = time.perf_counter()
    units = task(plan)
    return time.perf_counter() - start if units else 0.0


def _run_interruptibly(task: Task, plan: np.ndarray, busy: int, cores: int, alone: bool) -> float:
    trial, units = plan.copy(), max(1, busy // _TRIAL_SHARE)
    trial[TOTAL] = plan[NEXT] = units
    long = _LONG_SECONDS * units / busy
    if not alone:
        return _Job(task, plan).run(cores - 1, trial, long * cores)
    if (seconds := _timed(task, trial)) < long:
        return seconds + _timed(task, plan)
    plan[CHUNK] = max(1, busy // (cores * CHUNKS_PER_CORE))
    return seconds + _Job(task, plan).run(cores, only_wait=True)


class _Job:
    """A launch that helpers may join for as long as the caller is at work on it."""

    def __init__(self, task: Task, plan: np.ndarray) -> None:
        self._task: Task | None = task
        self._plan = plan
        self._changed = threading.Condition(threading.Lock())
        self._closed = False
        self._helping = self._helped = 0
        self._seconds: list[float] = []
        self._errors: list[BaseException] = []

    def run(
        self,
        helpers: int,
        trial: np.ndarray | None = None,
        long: float = 0.0,
        only_wait: bool = False,
    ) -> float:
        """Returns the time that all threads together spent on the task.

        The caller works on `trial` first. If that takes `long`, one more helper takes its place.
        """
        try:
            _pool.invite(self, helpers)
            if trial is not None and self._work(trial) >= long:
                _pool.invite(self, 1, besides=helpers)
                only_wait = True
            if only_wait:
                with self._changed:  # a helper leaves only when no unit is left to claim
                    self._changed.wait_for(lambda: self._helped)
            else:
                self._work(self._plan)
            self._close()
        except BaseException:
            self._plan[TOTAL] = 0
            self._close()
            raise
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
            self._work(self._plan)
        finally:
            with self._changed:
                self._helping -= 1
                self._helped += 1
                self._changed.notify()

    def _close(self) -> None:
        # A helper that is busy elsewhere is not waited for. It finds the job closed.
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._helping)
            self._task = None

    def _work(self, plan: np.ndarray) -> float:
        assert self._task is not None
        try:
            self._seconds.append(seconds := _timed(self._task, plan))
        except BaseException as error:
            self._plan[TOTAL] = 0  # which stops the other threads
            self._errors.append(error)
            return 0.0
        return seconds


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def invite(self, job: _Job, helpers: int, besides: int = 0) -> None:
        with self._lock:
            while self._size < helpers + besides:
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
