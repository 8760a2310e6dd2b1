"""Which item takes the place of one that failed. It follows from the seed and the sample number."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from keras_gpu_sources.sources.samples.making import Task, failure_of

MOST_ATTEMPTS = 32

# Keeps these draws apart from a seed's samples and permutations.
_SUBSTITUTE = 2


def task_for(fetch: Callable[[int], Any], position: int, number: int, attempt: int | None) -> Task:
    """`attempt` is None where failures are not skipped. The last attempt may not fail either."""
    may_fail = attempt is not None and attempt < MOST_ATTEMPTS
    try:
        return Task(fetch(position), position, number, attempt or 0, may_fail)
    except Exception as error:
        if not may_fail or isinstance(error, MemoryError):
            raise
        return Task(None, position, number, attempt or 0, may_fail, failure_of(error, position))


class StepTasks(list[Task]):
    """A step's tasks, and the `spares`: positions of the items that `fetch` can give instead."""

    def __init__(
        self, tasks: Iterable[Task], seed: int, spares: range, fetch: Callable[[int], Any]
    ) -> None:
        super().__init__(tasks)
        self._seed, self._spares, self._fetch = seed, spares, fetch

    def substitute(self, failed: Task) -> Task:
        attempt = failed.attempt + 1
        key = np.random.SeedSequence(self._seed, spawn_key=(_SUBSTITUTE, failed.number))
        # Without replacement, so that among a few items the one good one is found.
        count = len(self._spares)
        order = np.random.default_rng(key).choice(count, min(count, MOST_ATTEMPTS), replace=False)
        position = self._spares[int(order[failed.attempt % len(order)])]
        return task_for(self._fetch, position, failed.number, attempt)
