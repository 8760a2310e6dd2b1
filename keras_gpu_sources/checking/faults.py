"""Makes a few steps under watch, and finds the faults in them."""

import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.checking.report import CheckError, OutputSummary, Report
from keras_gpu_sources.checking.watched_batch import MARKS, KernelLog, WatchedBatch, holds_mark
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.sources.device_source import DeviceSource
from keras_gpu_sources.sources.source import Source, feed_of

_REPLAYED_STEPS = 3


class _Run(NamedTuple):
    step: int
    mark: int
    arrays: dict[str, np.ndarray]


def check(source: Source, *, replay: bool = True) -> Report:
    """Makes a few batches and looks for faults. It does not move the source.

    It finds cells that were never written, NaN and infinity, a step that differs when it is made
    again, steps that are all the same, indices out of bounds, and kernels that would not compile
    for a GPU.

    Args:
        source: Any of this package's sources.
        replay: Pass False for a routine with state of its own, whose steps cannot be made again.

    Returns:
        A printable report of shapes, dtypes, ranges and the time for a batch.

    Raises:
        CheckError: There are faults. The message names each one's output or kernel.
    """
    feed, replay = feed_of(source), arguments.flag("replay", replay)
    first, log = feed.current_pass().start, KernelLog()
    steps = [first + (n % _REPLAYED_STEPS if replay else n) for n in range(len(MARKS))]
    try:
        runs = [_watch(feed, step, mark, log) for step, mark in zip(steps, MARKS, strict=True)]
    except IndexError as error:
        raise CheckError(_listed([*log.faults, f"An index is out of bounds. {error}"])) from error
    except Exception as error:
        if log.faults:
            raise CheckError(_listed(log.faults)) from error
        raise

    faults, notes = log.faults, list(log.notes)
    for name in runs[0].arrays:
        # The first fault of an output is the likely cause of its others.
        faults += [fault] if (fault := next(_faults_of(name, runs, replay), None)) else []
    constant = [name for name in runs[0].arrays if _is_constant(name, runs)]
    if len(constant) < len(runs[0].arrays):
        notes += [f"`{name}` is the same at every step." for name in constant]
    elif isinstance(source, DeviceSource) or source.num_batches != 1:
        faults.append(
            f"All steps are the same, in `{'`, `'.join(constant)}`. Draw random numbers from "
            "`batch.new_key()`, `batch.rng_states()` or `batch.seed`, not from a fixed seed."
        )
    if faults:
        raise CheckError(_listed(faults))
    if not replay:
        notes.append("Skipped making each step twice, since replay=False.")
    summaries = tuple(_summary(name, runs) for name in runs[0].arrays)
    seconds, device = _time(feed, steps[-1] + 1)
    return Report(device, summaries, seconds, tuple(notes))


def _watch(feed: Feed, step: int, mark: int, log: KernelLog) -> _Run:
    run = _Run(step, mark, {})

    def record(batch: WatchedBatch, device: Device, arrays: list[Array], structure: Any) -> Any:
        batch.check_guards("The routine")
        names = outputs.output_names(structure)
        run.arrays.update(zip(names, map(device.to_host, arrays), strict=True))
        return arrays, structure

    watched = functools.partial(WatchedBatch, mark=mark, log=log)
    feed.make(step, on_outputs=record, batch_class=watched)
    return run


def _time(feed: Feed, first_step: int) -> tuple[float, str]:
    seconds = []
    for step in range(first_step, first_step + 3):
        began = time.perf_counter()
        part = feed.make(step)
        part.ready.wait()
        seconds.append(time.perf_counter() - began)
    return min(seconds), str(part.device.name)


def _faults_of(name: str, runs: list[_Run], replay: bool) -> Iterator[str]:
    for run in runs:
        array = run.arrays[name]
        # A narrow cell may hold one mark by chance, but not each run's own.
        if replay:
            witnesses = [other for other in runs if other.step == run.step]
        else:
            witnesses = [run] if array.itemsize >= 4 else runs
        if all(other.arrays[name].shape == array.shape for other in witnesses):
            unwritten = np.all([holds_mark(w.arrays[name], w.mark) for w in witnesses], axis=0)
            if unwritten.any():
                yield (
                    f"`{name}` has cells that were never written: {_where(unwritten, run)}. Check "
                    "the kernel's indices and its grid, or start from `batch.zeros`."
                )
    for run in runs:
        for what, found in (("NaN", np.isnan), ("infinity", np.isinf)):
            if (cells := found(run.arrays[name])).any():
                yield f"`{name}` holds {what}: {_where(cells, run)}."
    for run, again in zip(runs, runs[_REPLAYED_STEPS:] if replay else [], strict=False):
        first, second = run.arrays[name], again.arrays[name]
        if not np.array_equal(first, second):
            how = (
                _where(first != second, run)
                if first.shape == second.shape
                else f"shape {first.shape}, then {second.shape}"
            )
            yield (
                f"`{name}` differs when its step is made again: {how}. The routine may read memory "
                "that it has not written, have a race, or use an unseeded generator. If it keeps "
                "state on purpose, or adds floats atomically, pass replay=False."
            )


def _where(cells: np.ndarray, run: _Run) -> str:
    first = tuple(map(int, np.unravel_index(np.argmax(cells), cells.shape)))
    return f"{np.count_nonzero(cells)} of {cells.size} at step {run.step}, the first at {first}"


def _is_constant(name: str, runs: list[_Run]) -> bool:
    return all(np.array_equal(run.arrays[name], runs[0].arrays[name]) for run in runs)


def _summary(name: str, runs: list[_Run]) -> OutputSummary:
    arrays = [run.arrays[name] for run in runs]
    ends = [float(end(array.real)) for array in arrays if array.size for end in (np.min, np.max)]
    low, high = min(ends, default=np.nan), max(ends, default=np.nan)
    return OutputSummary(name, arrays[0].shape, str(arrays[0].dtype), low, high)


def _listed(faults: list[str]) -> str:
    return "\n".join([f"Found {len(faults)} fault(s):", *(f"- {fault}" for fault in faults)])
