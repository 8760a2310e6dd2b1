"""Makes a few steps under watch, and finds the faults in them."""

import itertools
import time

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.checking import device_waits, values
from keras_gpu_sources.checking.report import CheckError, OutputSummary, Report
from keras_gpu_sources.checking.runs import Run, Watcher
from keras_gpu_sources.checking.watched_batch import MARKS
from keras_gpu_sources.compiled import step as compiled_step
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.steps import ReadOptions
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
    reader, replay = reader_of(source), arguments.flag("replay", replay)
    # The innermost first, whose routines the outer ones' runs would not show.
    *_, report = (_check(each, replay) for each in reversed(list(reader.tree())))
    return report


def _check(reader: Reader, replay: bool) -> Report:
    first, watcher = reader.schedule.current_pass().start, Watcher(reader)
    log = watcher.log
    steps = [first + (n % values.REPLAYED_STEPS if replay else n) for n in range(len(MARKS))]
    try:
        runs = [watcher.make(step, mark) for step, mark in zip(steps, MARKS, strict=True)]
        probe = _probe(watcher, runs, replay)
        ends = _end_of_pass(reader, watcher, runs, replay)
    except IndexError as error:
        raise CheckError(_listed([*log.faults, f"An index is out of bounds. {error}"])) from error
    except Exception as error:
        if device_waits.is_cause_of(error):
            log.faults.append(device_waits.FAULT)
        if log.faults:
            raise CheckError(_listed(log.faults)) from error
        raise

    faults, notes = log.faults, list(log.notes)
    if refusal := watcher.refusal or _refusal_by_replicas(reader, probe.step + 1):
        raise CheckError(_listed([*faults, refusal]))
    for name in runs[0].arrays:
        found = values.faults(name, runs + ends, probe, watcher, replay)
        faults += itertools.islice(found, 1)  # an output's first is the likely cause of its others
        notes += values.blank_rows(name, runs)
    constant = [name for name in runs[0].arrays if _is_constant(name, runs)]
    if len(constant) < len(runs[0].arrays):
        notes += [f"`{name}` is the same at every step." for name in constant]
    elif not reader.steps.rows_are_items or reader.num_batches != 1:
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
    if not faults and replay:
        faults += _when_split(reader, watcher, runs[0])
    later_steps = itertools.count(max(steps[-1], probe.step) + 1)
    device = reader.whole_placement().replicas[0].device
    if not faults and device_waits.is_in(lambda: reader.make(next(later_steps)), device):
        faults.append(device_waits.FAULT)
    if not faults and reader.steps.is_compiled and compiled_step.HAS_LOOP:
        faults += _when_traced(reader)
    if faults:
        raise CheckError(_listed(faults))
    if not replay:
        notes.append(
            "Skipped making each step twice, since replay=False: a race or an unseeded generator "
            "would go unseen."
        )
    summaries = tuple(_summary(name, runs) for name in runs[0].arrays)
    return Report(str(device), summaries, _time(reader, next(later_steps)), tuple(notes))


def _probe(watcher: Watcher, runs: list[Run], replay: bool) -> Run:
    """One more run, to tell unwritten memory from state, so that replay=False cannot hide it."""
    if not replay:
        return watcher.make(runs[-1].step + 1, _NAN_MARK)
    for run, again in zip(runs, runs[values.REPLAYED_STEPS :], strict=False):
        if not all(map(np.array_equal, run.arrays.values(), again.arrays.values())):
            return watcher.make(run.step, run.mark)  # if it comes out alike now, the mark did it
    return runs[0]


def _end_of_pass(reader: Reader, watcher: Watcher, runs: list[Run], replay: bool) -> list[Run]:
    """The pass's last step, where data run short. A routine with state is spared the jump."""
    last = reader.schedule.current_pass()[-1]
    if reader.num_batches is None or last in (run.step for run in runs):
        return []
    if replay:
        return [watcher.make(last, mark) for mark in MARKS[:2]]
    return (
        [watcher.make(last, MARKS[0])] if reader.passes.rows_at(last) != reader.batch_size else []
    )


def _refusal_by_replicas(reader: Reader, step: int) -> str | None:
    """The other steps were made whole, but under a distribution `fit` has them made in shares."""
    try:
        placement = reader.placement()
        if placement.shares > 1:
            list(reader.read(range(step, step + 1), ReadOptions(placement, prefetch=0)))
    except ValueError as error:
        return f"`fit` would refuse this source under the active distribution. {error}"
    return None


def _when_split(reader: Reader, watcher: Watcher, whole: Run) -> list[str]:
    """A kernel that draws by its thread's number, and not by its row's, depends on the replicas."""
    kernels = sorted(watcher.log.draws_on_own_grid)
    may_differ = watcher.log.uses_seed or reader.state.drops_nonfinite
    if not kernels or may_differ or reader.passes.rows_at(whole.step) < 2:
        return []
    try:
        split = watcher.make(whole.step, whole.mark, shares=2)
    except Exception:  # a routine for one size of batch, which replicas would refuse
        return []
    return [
        f"`{name}` differs when its rows are made in two halves, as two replicas would make them, "
        f"and the halves may share numbers. In `{'`, `'.join(kernels)}`, give `kgs.random` the "
        "row's own index as `row`, and a thread's place within the row as `lane`."
        for name, array in whole.arrays.items()
        if array.shape == split.arrays[name].shape
        and not np.allclose(array.astype(complex), split.arrays[name].astype(complex), 1e-3, 1e-5)
    ][:1]


def _when_traced(reader: Reader) -> list[str]:
    """What `fit` does first with compiled=True: it traces the routine, and compares the batches."""
    from keras_gpu_sources.compiled.step.tracing import Tracer

    try:
        Tracer(reader, reader.placement()).begin(reader.schedule.current_pass().start)
    except Exception as error:
        return [f"`fit` would refuse this source, whose routine it traces. {error}"]
    return []


def _time(reader: Reader, first_step: int) -> float:
    seconds = []
    for step in range(first_step, first_step + 3):
        began = time.perf_counter()
        reader.make(step)[0].ready.wait()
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
