"""The rows that a `ReplaySource` keeps: a ring on each device, which any window can be put into."""

import bisect
from collections.abc import Callable
from concurrent.futures import CancelledError

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.feed import Feed
from keras_gpu_sources.feed.runner import Part
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.feed.tallies import Tallies, Tally
from keras_gpu_sources.feed.tap import Tap, borrowed
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources import progress
from keras_gpu_sources.sources.row_layout import RowLayout

_ONE_SHAPE = "A replay buffer keeps all rows in one array, so pad them to fixed lengths."
_IF_TOO_LARGE = "Lower `capacity`, or use smaller dtypes."


class ReplayBuffer:
    """Row `n` of `feed`, counted over all its steps, lies at `n % length` on each of `devices`.

    Each device makes a share of a step, and gets the others' shares, since any row can come to any
    replica. Only the holder of the outer source's lock may use this, except for `interrupt`.
    """

    def __init__(self, feed: Feed, devices: list[Device], capacity: int, prefetch: int) -> None:
        self.devices = devices
        self.layout: RowLayout | None = None
        self.rings: dict[Device, list[Array]] = {}
        # Steps are kept whole, and the window's first and last may each stick out of it.
        self.length = capacity + 2 * (feed.batch_size - 1)
        self._feed, self._capacity = feed, capacity
        replicas = (Replica(device.name, share) for share, device in enumerate(devices))
        self._placement = Placement(tuple(replicas), len(devices))
        try:
            self._tap = Tap(feed, self._placement, prefetch)
        except ValueError as error:
            raise ValueError(f"The replicas cannot share `source`. {error}") from None
        self._held = range(0)  # steps
        self._tallies = Tallies()

    def hold(self, first_row: int, is_closed: Callable[[], bool], verbose: bool) -> list[Tally]:
        """Makes what is missing of `capacity` rows from `first_row` on. Returns its tallies."""
        try:
            self._tallies.settle()
        except ValueError:
            self._held = range(0)  # a GPU has only now told of a batch that must not be used
            raise
        last_row = first_row + self._capacity - 1
        first, last = (
            self._step_of(first_row, self._held.start),
            self._step_of(last_row, self._held.stop - 1),
        )
        kept = range(max(first, self._held.start), min(last + 1, self._held.stop))
        self._held, tallies = kept or range(first, first), []
        before, after = range(first, self._held.start), range(self._held.stop, last + 1)
        title = f"Filling the replay buffer of {self._capacity} rows"
        for steps in filter(None, (before, after)):
            for step in progress.shown(steps, title, verbose):
                if is_closed():
                    raise CancelledError  # which ends the prefetch thread, and which nobody reads
                tallies += self._add(step)
                if steps is after:
                    self._held = range(self._held.start, step + 1)
            self._held = range(first, self._held.stop)
        return tallies

    def interrupt(self, error: BaseException) -> None:
        self._tap.close(error)

    def _step_of(self, row: int, guess: int) -> int:
        before = self._feed.rows_before
        for step in (guess, guess + 1):
            if step >= 0 and before(step) <= row < before(step + 1):
                return step
        if row >= before(LAST_STEP):
            raise ValueError(
                f"This step needs row {row} of `source`, which lies beyond its last step, "
                f"{LAST_STEP}. Use an earlier step."
            )
        return bisect.bisect_right(range(min(row + 1, LAST_STEP)), row, key=before) - 1

    def _add(self, step: int) -> list[Tally]:
        try:
            parts = self._tap.take(step)
        except Exception as error:
            error.add_note("Raised by the `source` of a ReplaySource.")
            raise
        tallies = [tally for part in parts for tally in part.tallies]
        Tallies(tallies).settle()  # on the CPU a batch with no finite row goes no further
        self._tallies += tallies
        shares = [
            self._placement.rows(r, self._feed.rows_at(step)) for r in self._placement.replicas
        ]
        for part, share in zip(parts, shares, strict=True):
            self._check(part, len(share), step)
        for device in self.devices:
            with device.activate(), borrowed(parts, device):
                for part, share in zip(parts, shares, strict=True):
                    self._write(device, part, self._feed.rows_before(step) + share.start)
        return tallies

    def _check(self, part: Part, wanted: int, step: int) -> None:
        rows = outputs.common_rows(part.arrays, part.structure, "A replay buffer keeps whole rows")
        if rows != wanted:
            raise ValueError(
                f"Step {step} of `source` has {rows} rows, and not the {wanted} that were asked "
                "for. A replay buffer needs to know where each row belongs. Size the outputs with "
                "`batch.size`; for runs that fail, return NaN and pass drop_nonfinite=True."
            )
        layout = RowLayout.of(part, f"step {step}")
        self.layout = self.layout or layout
        self.layout.require_same(layout, _ONE_SHAPE)

    def _write(self, device: Device, part: Part, row: int) -> None:
        if device not in self.rings:
            assert self.layout is not None
            what = f"A replay buffer with capacity={self._capacity}"
            self.rings[device] = self.layout.allocate(device, self.length, what, _IF_TOO_LARGE)
        start = row % self.length
        for ring, rows in zip(self.rings[device], part.arrays, strict=True):
            count = min(len(rows), self.length - start)
            device.receive(ring[start : start + count], rows[:count])
            if count < len(rows):
                device.receive(ring[: len(rows) - count], rows[count:])
