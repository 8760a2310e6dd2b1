"""A source that trains more than once on each row of another."""

import dataclasses
import fractions
import math
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.inner_reader import InnerReader
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.stages import Shard
from keras_gpu_sources.feed.steps import Request, Routine
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random import samplers
from keras_gpu_sources.kernels.random.keys import Key, make_key
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.combined.inner import CombinedSteps
from keras_gpu_sources.sources.combined.replay_buffer import ReplayBuffer
from keras_gpu_sources.sources.source import Source

# No routine asks for so many keys, so the draws are independent of a source with the same seed.
_KEY_INDEX = 2**63
_MOST_ROWS = 2**40
_QUIET_STEPS = 16  # a move by no more shows no progress, so that training shows none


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
        self.passes = Passes(self.batch_sizes[0] if batch_size is None else batch_size, num_batches)
        rows, self.verbose = self.passes.batch_size, arguments.flag("verbose", verbose)
        self.capacity = arguments.size("capacity", capacity, _MOST_ROWS, "each row takes memory")
        if self.capacity < rows:
            expected = f"at least the {rows} rows of a batch, or rows must repeat in it"
            arguments.refuse("capacity", expected, capacity)
        # From its digits, so that reuse=1.1 advances by exactly 10 rows for 11.
        self.pace = rows / fractions.Fraction(repr(arguments.number("reuse", reuse, 1)))

    def first_row(self, step: int) -> int:
        return math.floor(step * self.pace)

    def open(self, request: Request, runtime: Runtime) -> Routine:
        placement, latest, source = request.placement, runtime.devices.latest, self.inner["source"]
        if placement.spans_processes and latest and latest.shares == placement.shares:
            # To build the model TensorFlow reads one replica, which must not cost a second filling.
            placement = latest
        names = dict.fromkeys(replica.device for replica in placement.replicas)
        devices = list(map(runtime.devices.open, names))
        # All readings share the buffer, unless the distribution has changed.
        buffer = runtime.keep(
            "buffer", lambda: ReplayBuffer(source, devices, self.capacity), devices
        )
        stop = buffer.steps_before(self.first_row(request.steps.stop - 1) + self.capacity)
        own = Request(range(stop), buffer.placement, request.prefetch, may_substitute=True)
        return _Drawing(self, buffer, InnerReader("source", source, own), runtime.seed)


@dataclasses.dataclass
class _Drawing(Routine):
    steps: _ReplaySteps
    buffer: ReplayBuffer
    source: InnerReader
    seed: int
    is_closed: bool = False

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        buffer, device, first = self.buffer, workspace.device, self.steps.first_row(batch.step)
        is_jump = buffer.latest is None or abs(batch.step - buffer.latest) > _QUIET_STEPS
        workspace.fault_counts += buffer.hold(first, self._take, self.steps.verbose and is_jump)
        buffer.latest = batch.step
        places = batch.empty(batch.size, np.int64)
        key = make_key(self.seed, batch.step, _KEY_INDEX, batch.offset)
        args = places, key, first % buffer.length, self.steps.capacity, buffer.length
        launch(draw_places, args, rows=batch.size, stream=device.stream)
        drawn = []
        for ring in buffer.rings[device]:
            drawn.append(batch.empty((batch.size, *ring.shape[1:]), ring.dtype))
            device.gather(drawn[-1], ring, places)
        assert buffer.layout is not None
        return buffer.layout.structure.unflatten(drawn)

    def close(self, error: BaseException | None) -> None:
        self.is_closed = True
        self.source.close(error)

    def _take(self, step: int) -> list[Shard]:
        if self.is_closed:
            raise CancelledError  # which ends the prefetch thread, and which nobody reads
        return self.source.take(step)
