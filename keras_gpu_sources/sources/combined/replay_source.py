"""A source that trains more than once on each row of another, and the ring that keeps the rows."""

import bisect
import dataclasses
import fractions
import functools
import math
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.faults import FaultCount, FaultCounts
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.schedule import LAST_STEP
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import Passes, ReadOptions, Routine
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random import samplers
from keras_gpu_sources.kernels.random.keys import Key, make_key
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.combined.inner import CombinedSteps, InnerReader
from keras_gpu_sources.sources.source import Source
from keras_gpu_sources.sources.stored_rows import StoredRows, with_progress

_IF_TOO_LARGE = "Lower `capacity`, or use smaller dtypes."
# No routine asks for so many keys, so the draws are independent of a source with the same seed.
_KEY_INDEX = 2**63
_MOST_ROWS = 2**40
_QUIET_STEPS = 16  # a move by no more shows no progress, so that training shows none


class ReplayBuffer(StoredRows):
    """The latest rows of `source`, which are counted over all its steps, on each of `devices`.

    Each device makes a share of a step, and gets the others' shares, since any row can come to any
    replica. Only the holder of the outer source's lock may call `hold`.
    """

    def __init__(self, source: Reader, devices: list[Device], capacity: int) -> None:
        # Steps are kept whole, and the window's first and last may each stick out of it.
        length = capacity + 2 * (source.batch_size - 1)
        super().__init__(length, f"A replay buffer with capacity={capacity}", _IF_TOO_LARGE)
        self.latest: int | None = None  # the outer step that last drew from it
        replicas = (Replica(device.name, share) for share, device in enumerate(devices))
        self.placement = Placement(tuple(replicas), len(devices))
        self._passes, self._devices, self._capacity = source.passes, devices, capacity
        self._held = range(0)  # steps
        self._fault_counts = FaultCounts()

    def steps_before(self, row: int) -> int:
        """How many steps it takes to make all the rows before `row`."""
        steps = range(min(row + 1, LAST_STEP))
        return bisect.bisect_left(steps, row, key=self._passes.rows_before)

    def hold(self, first_row: int, source: InnerReader, verbose: bool) -> list[FaultCount]:
        """Takes what is missing of `capacity` rows from `first_row` on. Returns its counters."""
        try:
            self._fault_counts.settle()
        except ValueError:
            self._held = range(0)  # a GPU has only now told of a batch that must not be used
            raise
        first = self._step_of(first_row, self._held.start)
        last = self._step_of(first_row + self._capacity - 1, self._held.stop - 1)
        kept = range(max(first, self._held.start), min(last + 1, self._held.stop))
        self._held, counts = kept or range(first, first), []
        before, after = range(first, self._held.start), range(self._held.stop, last + 1)
        title = f"Filling the replay buffer of {self._capacity} rows"
        for steps in filter(None, (before, after)):
            for step in with_progress(steps, title, verbose):
                counts += self._add(step, source.take(step))
                if steps is after:
                    self._held = range(self._held.start, step + 1)
            self._held = range(first, self._held.stop)
        return counts

    def _step_of(self, row: int, guess: int) -> int:
        before = self._passes.rows_before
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
        rows, before = self._passes.rows_at(step), self._passes.rows_before(step)
        for shard, replica in zip(shards, self.placement.replicas, strict=True):
            share = self.placement.rows(replica, rows)
            if (found := self.count(shard, step)) != len(share):
                raise ValueError(
                    f"Step {step} of `source` has {found} rows, and not the {len(share)} that were "
                    "asked for. A replay buffer needs to know where each row belongs. Size the "
                    "outputs with `batch.size`; for runs that fail, return NaN and pass "
                    "drop_nonfinite=True."
                )
            for device in self._devices:
                self.write(device, shard, before + share.start)
        return counts


@cached
@cuda.jit
def draw_places(places: Array, key: Key, start: int, capacity: int, length: int) -> None:
    """Uniform places among the `capacity` from `start` on, in a ring of `length`."""
    row = cuda.grid(1)
    if row < places.shape[0]:
        low, high, _, _ = samplers.bits4(key, row, 0)
        places[row] = (start + (np.int64(high) << 31 | np.int64(low) >> 1) % capacity) % length


class ReplaySource(CacheableSource):
    """Draws each batch from the latest rows of a source that is slower than the training step.

    Step `n` draws uniformly, with replacement, from the `capacity` rows of `source` that begin at
    row `n * batch_size // reuse`. They are kept on the device. Since they follow from the step,
    `at` and a resumed run give the same batches, with nothing to save.

    Args:
        source: Any source. It is read from its step 0 on, pass after pass, and is not moved.
        capacity: The rows to draw from. They are made before the first batch.
        reuse: How often a row is drawn on average, at least 1.
        batch_size: The rows in a batch, over all replicas. By default, that of `source`.
        num_batches: The steps in a pass. With None the source is endless.
        seed: Fixes the draws. By default, that of `source`.
        device: As for `DeviceSource`. If `source` has "auto", it makes its rows there too.
        prefetch: As for `DeviceSource`. By default, that of `source`.
        verbose: Whether to show the progress while the buffer is filled.

    Examples:
        >>> numbers = kgs.ArraySource(np.arange(1000, dtype="float32"), batch_size=4, shuffle=False)
        >>> replay = kgs.ReplaySource(numbers, capacity=20, reuse=2, seed=0, verbose=False)
        >>> keras.ops.convert_to_numpy(replay.at(50)).tolist()  # from rows 100 to 119
        [110.0, 112.0, 115.0, 110.0]
    """

    def __init__(
        self,
        source: Source,
        *,
        capacity: int,
        reuse: float,
        batch_size: int | None = None,
        num_batches: int | None = None,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int | None = None,
        verbose: bool = True,
    ) -> None:
        steps = _ReplaySteps(source, capacity, reuse, batch_size, num_batches, verbose)
        super().__init__(
            steps,
            source.seed if seed is None else seed,
            device,
            steps.least_prefetch if prefetch is None else prefetch,
            isolated_stream=True,  # only this package's own work runs on the stream
        )


class _ReplaySteps(CombinedSteps):
    def __init__(
        self,
        source: Source,
        capacity: int,
        reuse: float,
        batch_size: int | None,
        num_batches: int | None,
        verbose: bool,
    ) -> None:
        super().__init__({"source": source})
        self.passes = Passes(source.batch_size if batch_size is None else batch_size, num_batches)
        rows, self.verbose = self.passes.batch_size, arguments.flag("verbose", verbose)
        self.capacity = arguments.size("capacity", capacity, _MOST_ROWS, "each row takes memory")
        if self.capacity < rows:
            expected = f"at least the {rows} rows of a batch, or rows must repeat in it"
            arguments.refuse("capacity", expected, capacity)
        # From its digits, so that reuse=1.1 advances by exactly 10 rows for 11.
        self.pace = rows / fractions.Fraction(repr(arguments.number("reuse", reuse, 1)))

    def first_row(self, step: int) -> int:
        return math.floor(step * self.pace)

    def open(self, steps: range, options: ReadOptions, runtime: Runtime) -> Routine:
        placement, latest, source = options.placement, runtime.placement, self.inner["source"]
        if placement.spans_processes and latest and latest.shares == placement.shares:
            # To build the model TensorFlow reads one replica, which must not cost a second filling.
            placement = latest
        names = dict.fromkeys(replica.device for replica in placement.replicas)
        devices = list(map(runtime.device, names))
        # All readings share the buffer, unless the distribution has changed.
        make = functools.partial(ReplayBuffer, source, devices, self.capacity)
        buffer = runtime.keep("buffer", make, devices)
        stop = buffer.steps_before(self.first_row(steps.stop - 1) + self.capacity)
        inner = InnerReader("source", source, stop, ReadOptions(buffer.placement, options.prefetch))
        return _Drawing(self, buffer, inner)


@dataclasses.dataclass
class _Drawing(Routine):
    steps: _ReplaySteps
    buffer: ReplayBuffer
    source: InnerReader

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        buffer, device, first = self.buffer, workspace.device, self.steps.first_row(batch.step)
        is_jump = buffer.latest is None or abs(batch.step - buffer.latest) > _QUIET_STEPS
        workspace.fault_counts += buffer.hold(first, self.source, self.steps.verbose and is_jump)
        buffer.latest = batch.step
        places = batch.empty(batch.size, np.int64)
        key = make_key(workspace.runtime.seed, batch.step, _KEY_INDEX, batch.offset)
        args = places, key, first % buffer.length, self.steps.capacity, buffer.length
        launch(draw_places, args, rows=batch.size, stream=device.stream)
        drawn = []
        for ring in buffer.on[device]:
            drawn.append(batch.empty((batch.size, *ring.shape[1:]), ring.dtype))
            device.gather(drawn[-1], ring, places)
        return buffer.layout.structure.unflatten(drawn)

    def close(self, error: BaseException | None) -> None:
        self.source.close(error)
