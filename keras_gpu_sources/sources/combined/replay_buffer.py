"""The rows that a `ReplaySource` keeps: a ring on each device, which any window can be put into."""

import bisect
from collections.abc import Callable

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.faults import FaultCount, FaultCounts
from keras_gpu_sources.feed.inner_reader import borrowed
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.stored_rows import RowLayout, with_progress

_ONE_SHAPE = "A replay buffer keeps all rows in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Lower `capacity`, or use smaller dtypes."


class ReplayBuffer:
    """Row `n` of `source`, counted over all its steps, lies at `n % length` on each of `devices`.

    Each device makes a share of a step, and gets the others' shares, since any row can come to any
    replica. Only the holder of the outer source's lock may call `hold`.
    """

    def __init__(self, source: Reader, devices: list[Device], capacity: int) -> None:
        self.layout: RowLayout | None = None
        self.rings: dict[Device, list[Array]] = {}
        self.latest: int | None = None  # the outer step that last drew from it
        # Steps are kept whole, and the window's first and last may each stick out of it.
        self.length = capacity + 2 * (source.batch_size - 1)
        replicas = (Replica(device.name, share) for share, device in enumerate(devices))
        self.placement = Placement(tuple(replicas), len(devices))
        self._steps, self._devices, self._capacity = source.steps, devices, capacity
        self._held = range(0)  # steps
        self._fault_counts = FaultCounts()

    def steps_before(self, row: int) -> int:
        """How many steps it takes to make all the rows before `row`."""
        steps = range(min(row + 1, LAST_STEP))
        return bisect.bisect_left(steps, row, key=self._steps.rows_before)

    def hold(
        self, first_row: int, take: Callable[[int], list[Shard]], verbose: bool
    ) -> list[FaultCount]:
        """Takes what is missing of `capacity` rows from `first_row` on. Returns its counters."""
        try:
            self._fault_counts.settle()
        except ValueError:
            self._held = range(0)  # a GPU has only now told of a batch that must not be used
            raise
        last_row = first_row + self._capacity - 1
        first, last = (
            self._step_of(first_row, self._held.start),
            self._step_of(last_row, self._held.stop - 1),
        )
        kept = range(max(first, self._held.start), min(last + 1, self._held.stop))
        self._held, counts = kept or range(first, first), []
        before, after = range(first, self._held.start), range(self._held.stop, last + 1)
        title = f"Filling the replay buffer of {self._capacity} rows"
        for steps in filter(None, (before, after)):
            for step in with_progress(steps, title, verbose):
                counts += self._add(step, take(step))
                if steps is after:
                    self._held = range(self._held.start, step + 1)
            self._held = range(first, self._held.stop)
        return counts

    def _step_of(self, row: int, guess: int) -> int:
        before = self._steps.rows_before
        for step in (guess, guess + 1):
            if step >= 0 and before(step) <= row < before(step + 1):
                return step
        if row >= before(LAST_STEP):
            raise ValueError(
                f"This step needs row {row} of `source`, which lies beyond its last step, "
                f"{LAST_STEP}. Use an earlier step."
            )
        return self.steps_before(row + 1) - 1

    def _add(self, step: int, shards: list[Shard]) -> list[FaultCount]:
        counts = [count for shard in shards for count in shard.fault_counts]
        FaultCounts(counts).settle()  # on the CPU a batch with a fault goes no further
        self._fault_counts += counts
        rows, before = self._steps.rows_at(step), self._steps.rows_before(step)
        shares = [self.placement.rows(replica, rows) for replica in self.placement.replicas]
        for shard, share in zip(shards, shares, strict=True):
            self._check(shard, len(share), step)
        for device in self._devices:
            with device.activate(), borrowed(shards, device):
                for shard, share in zip(shards, shares, strict=True):
                    self._write(device, shard, before + share.start)
        return counts

    def _check(self, shard: Shard, wanted: int, step: int) -> None:
        rows = outputs.common_rows(
            shard.arrays, shard.structure, "A replay buffer keeps whole rows"
        )
        if rows != wanted:
            raise ValueError(
                f"Step {step} of `source` has {rows} rows, and not the {wanted} that were asked "
                "for. A replay buffer needs to know where each row belongs. Size the outputs with "
                "`batch.size`; for runs that fail, return NaN and pass drop_nonfinite=True."
            )
        layout = RowLayout.of(shard, f"step {step}")
        self.layout = self.layout or layout
        self.layout.require_same(layout, _ONE_SHAPE)

    def _write(self, device: Device, shard: Shard, row: int) -> None:
        if device not in self.rings:
            assert self.layout is not None
            what = f"A replay buffer with capacity={self._capacity}"
            self.rings[device] = self.layout.allocate(device, self.length, what, _IF_TOO_LARGE)
        start = row % self.length
        for ring, rows in zip(self.rings[device], shard.arrays, strict=True):
            count = min(len(rows), self.length - start)
            device.receive(ring[start : start + count], rows[:count])
            if count < len(rows):
                device.receive(ring[: len(rows) - count], rows[count:])
