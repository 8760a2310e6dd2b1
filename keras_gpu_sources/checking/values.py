"""The faults that show in the values of one output, over several runs."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_gpu_sources.checking.runs import Run, Watcher
from keras_gpu_sources.checking.watched_batch import MARKS, holds_mark

REPLAYED_STEPS = 3
_WRITE_FIRST = "Check the kernel's indices and its grid, and write each cell before it is read."


def faults(name: str, runs: list[Run], probe: Run, watcher: Watcher, replay: bool) -> Iterator[str]:
    """Causes come before their effects. `runs` begins with one run for each mark."""
    return itertools.chain(
        _unwritten(name, runs, replay),
        _not_finite(name, runs),
        _not_replayed(name, runs, probe, watcher) if replay else _made_of_marks(name, probe),
    )


def _unwritten(name: str, runs: list[Run], replay: bool) -> Iterator[str]:
    for run in runs:
        array = run.arrays[name]
        # A narrow cell may hold one mark by chance, but not each run's own.
        if replay:
            witnesses = [other for other in runs if other.step == run.step]
        else:
            witnesses = [run] if array.itemsize >= 4 else runs[: len(MARKS)]
        if all(other.arrays[name].shape == array.shape for other in witnesses):
            unwritten = np.all([holds_mark(w.arrays[name], w.mark) for w in witnesses], axis=0)
            if unwritten.any():
                where = _where(unwritten, run)
                yield f"`{name}` has cells that were never written: {where}. {_WRITE_FIRST}"
    if not replay and _follows_the_marks(name, runs[: len(MARKS)]):
        yield f"`{name}` has cells that were never written, others at each step. {_WRITE_FIRST}"


def _follows_the_marks(name: str, runs: list[Run]) -> bool:
    """Whether each mark is more common in its own run than in any other, wherever its cells are."""

    def share(run: Run, mark: int) -> float:
        array = run.arrays[name]
        return np.count_nonzero(holds_mark(array, mark)) / max(array.size, 1)

    return all(
        share(run, run.mark) > max(share(other, run.mark) for other in runs if other is not run)
        for run in runs
    )


def _not_finite(name: str, runs: list[Run]) -> Iterator[str]:
    for run in runs:
        for what, found in (("NaN", np.isnan), ("infinity", np.isinf)):
            if (cells := found(run.arrays[name])).any():
                yield f"`{name}` holds {what}: {_where(cells, run)}."


def _made_of_marks(name: str, probe: Run) -> Iterator[str]:
    if (cells := np.isnan(probe.arrays[name])).any():
        yield (
            f"`{name}` holds NaN when `batch.empty` does: {_where(cells, probe)}. The routine may "
            f"read memory that it has not written. {_WRITE_FIRST}"
        )


def _not_replayed(name: str, runs: list[Run], probe: Run, watcher: Watcher) -> Iterator[str]:
    for run, again in zip(runs, runs[REPLAYED_STEPS : len(MARKS)], strict=False):
        first, second = run.arrays[name], again.arrays[name]
        if np.array_equal(first, second):
            continue
        how = (
            _where(first != second, run)
            if first.shape == second.shape
            else f"shape {first.shape}, then {second.shape}"
        )
        if run.step == probe.step and np.array_equal(first, probe.arrays[name]):
            cause = f"The routine reads memory that it has not written. {_WRITE_FIRST}"
        elif watcher.drew_from_global_generator:
            cause = (
                "The routine draws from `np.random` or `random`, which ignore the source's seed. "
                "Draw from `batch`, or in a SampleSource from `rng`."
            )
        else:
            cause = (
                "The routine may have a race, use an unseeded generator, or read memory that it "
                "has not written. Rule those out first. Only if it keeps state on purpose, or adds "
                "floats atomically, pass replay=False, which cannot see the first two."
            )
        yield f"`{name}` differs when its step is made again: {how}. {cause}"


def blank_rows(name: str, runs: list[Run]) -> Iterator[str]:
    """With `batch.zeros`, rows that a kernel misses look like this. So does padding."""
    arrays = [run.arrays[name] for run in runs]
    if arrays[0].ndim < 2 or arrays[0].dtype.kind != "f" or len({a.shape for a in arrays}) > 1:
        return
    is_used = np.any(arrays, axis=(0, *range(2, arrays[0].ndim + 1)))
    # A few numbers may be zero by chance, but hardly all in the last rows and in no others.
    used = int(np.count_nonzero(is_used))
    if 0 < used < len(is_used) and is_used[:used].all():
        yield (
            f"`{name}` is zero from row {used} on, at every step. Unless that is padding, a kernel "
            "misses those rows: check its grid."
        )


def _where(cells: np.ndarray, run: Run) -> str:
    first = tuple(map(int, np.unravel_index(np.argmax(cells), cells.shape)))
    return f"{np.count_nonzero(cells)} of {cells.size} at step {run.step}, the first at {first}"
