"""Makes a few steps under watch, and finds the faults in them."""

import itertools
import time

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.checking import device_waits, values
from keras_gpu_sources.checking.report import CheckError, OutputSummary, Report
from keras_gpu_sources.checking.runs import Run, Watcher
from keras_gpu_sources.checking.watched_batch import MARKS
from keras_gpu_sources.compiled import step as compiled
from keras_gpu_sources.feed.feed import Feed, ReadOptions
from keras_gpu_sources.sources.device_source import DeviceSource
from keras_gpu_sources.sources.source import Source, reader_of

_NAN_MARK = 0xFF  # repeated to any width, a float's NaN, which spreads to what is made from it


def check(source: Source, *, replay: bool = True) -> Report:
    """Makes a few batches and looks for faults. The current pass stays as it is.

    It finds batches that `fit` would refuse, cells that were never written, NaN and infinity, a
    step that differs when it is made again, steps that are all the same, indices out of bounds,
    kernels or arguments that a GPU would refuse, a wait for the whole GPU, and a compiled=True
    routine that cannot be traced.

    Args:
        source: Any of this package's sources.
        replay: Pass False for a routine with state of its own, whose steps cannot be made again.
            A race or an unseeded generator then goes unseen.

    Returns:
        A printable report of shapes, dtypes, ranges and the time for a batch.

    Raises:
        CheckError: There are faults. The message names each one's output or kernel.
    """
    feed, replay = reader_of(source), arguments.flag("replay", replay)
    for inner in source.__kgs_inner__():  # whose routines this one's runs would not show
        check(inner, replay=replay)
    first, watcher = feed.current_pass().start, Watcher(feed)
    log = watcher.log
    steps = [first + (n % values.REPLAYED_STEPS if replay else n) for n in range(len(MARKS))]
    try:
        runs = [watcher.make(step, mark) for step, mark in zip(steps, MARKS, strict=True)]
        probe = _probe(watcher, runs, replay)
        ends = _end_of_pass(feed, watcher, runs, replay)
    except IndexError as error:
        raise CheckError(_listed([*log.faults, f"An index is out of bounds. {error}"])) from error
    except Exception as error:
        if device_waits.is_cause_of(error):
            log.faults.append(device_waits.FAULT)
        if log.faults:
            raise CheckError(_listed(log.faults)) from error
        raise

    faults, notes = log.faults, list(log.notes)
    if refusal := watcher.refusal or _refusal_by_replicas(feed, probe.step + 1):
        raise CheckError(_listed([*faults, refusal]))
    for name in runs[0].arrays:
        found = values.faults(name, runs + ends, probe, watcher, replay)
        faults += itertools.islice(found, 1)  # an output's first is the likely cause of its others
        notes += values.blank_rows(name, runs)
    constant = [name for name in runs[0].arrays if _is_constant(name, runs)]
    if len(constant) < len(runs[0].arrays):
        notes += [f"`{name}` is the same at every step." for name in constant]
    elif isinstance(source, DeviceSource) or source.num_batches != 1:
        faults.append(
            f"All steps are the same, in `{'`, `'.join(constant)}`. Draw random numbers from "
            "`batch.new_key()`, `batch.rng_states()` or `batch.seed`, not from a fixed seed."
        )
    for message, is_sure in log.host_arrays.found.items():
        # A routine with state keeps arrays from step to step, which may well be the device's.
        if is_sure and replay:
            faults.append(message)
        else:
            notes.append(message)
    later_steps = itertools.count(max(steps[-1], probe.step) + 1)
    device = feed.whole_placement().replicas[0].device
    if not faults and device_waits.is_in(lambda: feed.make(next(later_steps)), device):
        faults.append(device_waits.FAULT)
    if not faults and feed.traceable is not None and compiled.HAS_LOOP:
        faults += _when_traced(feed)
    if faults:
        raise CheckError(_listed(faults))
    if not replay:
        notes.append(
            "Skipped making each step twice, since replay=False: a race or an unseeded generator "
            "would go unseen."
        )
    summaries = tuple(_summary(name, runs) for name in runs[0].arrays)
    return Report(str(device), summaries, _time(feed, next(later_steps)), tuple(notes))


def _probe(watcher: Watcher, runs: list[Run], replay: bool) -> Run:
    """One more run, to tell unwritten memory from state, so that replay=False cannot hide it."""
    if not replay:
        return watcher.make(runs[-1].step + 1, _NAN_MARK)
    for run, again in zip(runs, runs[values.REPLAYED_STEPS :], strict=False):
        if not all(map(np.array_equal, run.arrays.values(), again.arrays.values())):
            return watcher.make(run.step, run.mark)  # if it comes out alike now, the mark did it
    return runs[0]


def _end_of_pass(feed: Feed, watcher: Watcher, runs: list[Run], replay: bool) -> list[Run]:
    """The pass's last step, where data run short. A routine with state is spared the jump."""
    last = feed.current_pass()[-1]
    if feed.num_batches is None or last in (run.step for run in runs):
        return []
    if replay:
        return [watcher.make(last, mark) for mark in MARKS[:2]]
    return [watcher.make(last, MARKS[0])] if feed.rows_at(last) != feed.batch_size else []


def _refusal_by_replicas(feed: Feed, step: int) -> str | None:
    """The other steps were made whole, but under a distribution `fit` has them made in shares."""
    try:
        placement = feed.placement()
        if placement.shares > 1:
            list(feed.read(range(step, step + 1), ReadOptions(placement, prefetch=0)))
    except ValueError as error:
        return f"`fit` would refuse this source under the active distribution. {error}"
    return None


def _when_traced(feed: Feed) -> list[str]:
    """What `fit` does first with compiled=True: it traces the routine, and compares the batches."""
    from keras_gpu_sources.compiled.step.tracing import Tracer

    try:
        Tracer(feed, feed.placement()).begin(feed.current_pass().start)
    except Exception as error:
        return [f"`fit` would refuse this source, whose routine it traces. {error}"]
    return []


def _time(feed: Feed, first_step: int) -> float:
    seconds = []
    for step in range(first_step, first_step + 3):
        began = time.perf_counter()
        feed.make(step).ready.wait()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _is_constant(name: str, runs: list[Run]) -> bool:
    return all(np.array_equal(run.arrays[name], runs[0].arrays[name]) for run in runs)


def _summary(name: str, runs: list[Run]) -> OutputSummary:
    arrays = [run.arrays[name] for run in runs]
    ends = [float(end(array.real)) for array in arrays if array.size for end in (np.min, np.max)]
    low, high = min(ends, default=np.nan), max(ends, default=np.nan)
    return OutputSummary(name, arrays[0].shape, str(arrays[0].dtype), low, high)


def _listed(faults: list[str]) -> str:
    return "\n".join([f"Found {len(faults)} fault(s):", *(f"- {fault}" for fault in faults)])
