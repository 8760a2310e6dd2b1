"""Takes a source's steps through the stages and the prefetch queue, and hands them over."""

import contextlib
import functools
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from keras_gpu_sources.devices import forks
from keras_gpu_sources.feed import stages
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.faults import FaultCounts
from keras_gpu_sources.feed.finite_rows import FiniteRows
from keras_gpu_sources.feed.prefetch import Prefetch
from keras_gpu_sources.feed.runtime import Meter, State
from keras_gpu_sources.feed.schedule import Around, Hooks
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import ReadOptions, Stage, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Placement, Replica


class Reader:
    """All that the package reads a source through. The source makes one when asked, and keeps none.

    Nothing is made beyond the steps that a reading is given.
    """

    def __init__(self, steps: Steps, state: State, source: Hooks) -> None:
        self.steps, self.state, self.hooks, self.passes = steps, state, source, steps.passes
        self.batch_size, self.num_batches = self.passes.batch_size, self.passes.num_batches
        self.seed, self.prefetch, self.schedule = state.seed, state.prefetch, state.schedule
        self.runtime = state.runtime()

    @property
    def class_names(self) -> Sequence[str] | None:
        known = (getattr(each.hooks, "class_names", None) for each in self.tree())
        return next((names for names in known if isinstance(names, list | tuple)), None)

    def tree(self) -> Iterator["Reader"]:
        """This reader, and those of all the sources inside its source."""
        yield self
        for inner in self.steps.inner.values():
            yield from inner.tree()

    def whole_placement(self) -> Placement:
        """The whole batch on one device, whatever distribution is active."""
        return Placement((Replica(self.state.device or self.runtime.handover.default_device()),))

    def placement(self, model: Any = None, is_training: bool = True) -> Placement:
        """The placement that the model's, or else the active, distribution asks for."""
        chosen = self.state.device
        placement = self.runtime.handover.distribution(model, chosen) or self.whole_placement()
        names = [replica.device for replica in placement.replicas]
        if chosen and names != [chosen] and any((name.kind, 0) != chosen for name in names):
            raise ValueError(
                f"Each replica makes its rows on its own device ({', '.join(map(str, names))}), "
                f'so pass device="auto". Received: device="{chosen}"'
            )
        return self.accept(placement, is_training)

    def accept(self, placement: Placement, is_training: bool = True) -> Placement:
        """Refuses a placement whose replicas cannot share the batches, and opens its devices."""
        shares, last = placement.shares, self.passes.rows_at((self.num_batches or 1) - 1)
        if self.batch_size % shares:
            raise ValueError(
                f"`batch_size` is the global size, and must be a multiple of the {shares} "
                f"replicas. Received: batch_size={self.batch_size}"
            )
        # In training Keras gives each replica the same weight, whatever its number of rows.
        if last % shares and (is_training or last < shares or not placement.takes_uneven_shares):
            raise ValueError(
                f"The last batch of a pass has {last} rows, which {shares} replicas cannot share "
                "equally. Pass drop_remainder=True, or choose another `batch_size`."
            )
        if placement.spans_processes and self.passes.shuffle and self.state.given_seed is None:
            raise ValueError(
                "Every process has to shuffle alike, or some items would come twice and others "
                "never. Pass the same `seed` to this source in each process."
            )
        for replica in placement.replicas:
            self.runtime.device(replica.device)
        self.runtime.placement = placement
        return placement

    def begin(self, steps: range, options: ReadOptions) -> Prefetch[list[Shard]]:
        """Begins to make `steps`, which lie in one pass, and leaves them on their devices."""
        for replica in options.placement.replicas:
            with (device := self.runtime.device(replica.device)).activate():
                device.pool.trim()  # of what the last pass has shown to be in excess
        shards, settings = _Shards(self, steps, options), self.runtime.handover.thread_settings()
        return Prefetch(shards.make, steps, options.prefetch, shards.routine.close, settings)

    def make(self, step: int, options: ReadOptions | None = None) -> list[Shard]:
        """Makes one step, and leaves it on its devices. By default that is one device."""
        options = options or ReadOptions(self.whole_placement())
        with self.begin(range(step, step + 1), options) as prefetch:
            shards = prefetch.take()
        FaultCounts(count for shard in shards for count in shard.fault_counts).settle(wait=True)
        return shards

    def read(self, steps: range, options: ReadOptions, meter: Meter | None = None) -> Generator:
        """Yields `steps`, which lie in one pass, as tensors. It does not move the source."""
        fences, meter, process = self.runtime.fences, meter or Meter(), forks.depth
        handover, combine = self.runtime.handover, options.placement.combine
        is_shared = options.placement.shares > 1
        is_direct = options.is_for_compiled_step and combine is None
        take_in = handover.import_for_step if is_direct else handover.import_arrays
        prefetch, counts = self.begin(steps, options), FaultCounts()
        # No `with`: it would run in a finaliser when Keras drops this generator, at each epoch.
        try:
            for step in steps:
                began = time.perf_counter()
                shards = prefetch.take()
                meter.seconds_waited += time.perf_counter() - began
                # The fence keeps the routine from rewriting a buffer that a queued step has yet to
                # read. It covers this thread's work, so it belongs here and not in a stage. It
                # waits for the model, not for data, so the meter leaves it out.
                for shard in shards:
                    shard.device.pool.lend(shard.leases, fences[shard.device.name])
                    counts += shard.fault_counts
                began = time.perf_counter()
                # The import waits for `ready`, or the model would read a half-written batch.
                parts = [take_in(s.arrays, s.ready, s.device.name) for s in shards]
                tensors = map(combine, zip(*parts, strict=True)) if combine else parts[0]
                batch = shard.structure.unflatten(tensors)
                if counts:  # after the last step nobody would be there to raise their error
                    counts.settle(meter, wait=step == steps.stop - 1)
                meter.seconds_waited += time.perf_counter() - began
                meter.rows += self.passes.rows_at(step) if is_shared else shard.rows
                yield batch
                if process != forks.depth:
                    raise forks.refusal("this iterator had begun", "Make a new iterator here")
        except GeneratorExit:
            raise
        except BaseException as error:
            if process == forks.depth:
                prefetch.close(error)
            raise
        prefetch.close()

    def loop(self) -> Iterator[Any]:
        """The batches of a plain `for` loop."""
        options = ReadOptions(self.placement(), self.prefetch)
        steps = self.schedule.begin_loop()
        batches = self.read(steps, options)
        return batches if self.num_batches else self.schedule.endless_loop(steps, batches)

    def train(
        self, count: int, options: ReadOptions, around_hooks: Around = contextlib.nullcontext
    ) -> Generator:
        """Yields `count` unseen steps, moving the source and firing its hooks."""
        # One pass at a time, so that nothing is made ahead of a pass's hooks.
        for steps in self.schedule.training_runs(self.hooks, count, around_hooks):
            for batch in self.read(steps, options, self.state.meter):
                self.schedule.advance(1)
                yield batch


class _Shards:
    """Runs the chain of stages for each replica of a step, on any thread."""

    def __init__(self, reader: Reader, steps: range, options: ReadOptions) -> None:
        source, runtime, placement = reader.steps, reader.runtime, options.placement
        self._passes, self._runtime, self._placement = source.passes, runtime, placement
        self._batch_class = options.watched_batch or Batch
        self._in_flight = options.prefetch + 2 * options.batches_held
        may_replace = options.may_substitute or not source.rows_are_items
        # `drop_nonfinite` may need a row of the step before a short one.
        drops = reader.state.drops_nonfinite
        self._needs_step_before = drops and may_replace and source.passes.is_short(steps.start)
        steps = range(steps.start - self._needs_step_before, steps.stop)
        self.routine = source.open(steps, options, runtime)

        chain: list[Stage] = [stages.check_share] if placement.shares > 1 else []
        if options.watched_batch is None:
            chain += [stages.check_first_step] if source.has_users_routine else []
            chain += [stages.narrowed]
        chain += [FiniteRows(source.passes, may_replace)] if drops else []
        self._make = functools.partial(stages.as_arrays, self.routine)
        for stage in (*chain, *options.stages):
            self._make = functools.partial(stage, self._make)

    def make(self, step: int) -> list[Shard]:
        counts = []
        if self._needs_step_before:
            self._needs_step_before = False
            counts = [count for shard in self.make(step - 1) for count in shard.fault_counts]
        runtime, placement, rows = self._runtime, self._placement, self._passes.rows_at(step)
        shards, where = [], ""
        try:
            self.routine.prepare(step)
            with runtime.lock:
                for replica in placement.replicas:
                    where = f" on {replica.device}"
                    workspace, counts = Workspace(runtime, replica.device, counts), []
                    try:
                        with workspace.device.activate():
                            own = placement.rows(replica, rows)
                            shards.append(self._shard(workspace, step, own))
                    finally:
                        workspace.close()
        except Exception as error:
            error.add_note(f"Raised while making step {step}{where}.")
            raise
        return shards

    def _shard(self, workspace: Workspace, step: int, rows: range) -> Shard:
        device, length = workspace.device, self._passes.num_batches
        batch = self._batch_class(workspace, rows, step, length and step // length)
        arrays, structure = self._make(batch, workspace)
        arrays, leases = workspace.take_over(arrays)
        ready = workspace.finish(step)
        device.pool.allow_idle((self._in_flight + 4) * workspace.bytes_taken)
        if len(self._placement.replicas) > 1 and device.stream is not None:
            # An allocation between the halves of a collective can deadlock.
            device.pool.fill(leases, self._in_flight, device.allocate)
        lengths = [array.shape[0] for array in arrays if array.ndim]
        count = lengths[0] if lengths and len(rows) not in lengths else len(rows)
        return Shard(device, arrays, leases, structure, ready, count, workspace.fault_counts)
