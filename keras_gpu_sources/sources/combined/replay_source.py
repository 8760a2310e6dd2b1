"""A source that trains more than once on each row of another."""

import fractions
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_gpu_sources import arguments, random
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import limits
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import Feed, ReadOptions
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.state import Unshared
from keras_gpu_sources.feed.tallies import Tally
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random.keys import Key, make_key
from keras_gpu_sources.sources.combined.replay_buffer import ReplayBuffer
from keras_gpu_sources.sources.inner import Inner
from keras_gpu_sources.sources.source import Source, reader_of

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
        low, high, _, _ = random.bits4(key, row, 0)
        places[row] = (start + (np.int64(high) << 31 | np.int64(low) >> 1) % capacity) % length


class ReplaySource(Source):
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
        inner = self.__inner = Inner({"source": source})
        passes = Passes(inner.batch_sizes[0] if batch_size is None else batch_size, num_batches)
        capacity = limits.size("capacity", capacity, _MOST_ROWS, "each row takes memory")
        if capacity < passes.batch_size:
            expected = (
                f"at least the {passes.batch_size} rows of a batch, or rows must repeat in it"
            )
            arguments.refuse("capacity", expected, capacity)
        # From its digits, so that reuse=1.1 advances by exactly 10 rows for 11.
        pace = passes.batch_size / fractions.Fraction(repr(arguments.number("reuse", reuse, 1)))
        self.__window = _Window(capacity, pace, arguments.flag("verbose", verbose))
        super().__init__(
            passes,
            reader_of(source).seed if seed is None else seed,
            device,
            inner.prefetch if prefetch is None else prefetch,
            isolated_stream=True,  # only this package's own work runs on the stream
        )

    def __kgs_inner__(self) -> tuple[Source, ...]:
        return self.__inner.sources

    def __kgs_given__(self) -> tuple[Any, ...]:
        return self.__inner.sources

    def _routine_for(self, steps: range, options: ReadOptions) -> "_Drawing":
        feed, placement = reader_of(self), options.placement
        if placement.spans_processes and feed.latest_placement().shares == placement.shares:
            # To build the model TensorFlow reads one replica, which must not cost a second filling.
            placement = feed.latest_placement()
        devices = [
            feed.device(name) for name in dict.fromkeys(r.device for r in placement.replicas)
        ]
        (inner,) = self.__inner.feeds()
        buffer = self.__window.buffer(inner, devices, inner.prefetch if feed.prefetch else 0)
        return _Drawing(self.__window, buffer, feed.seed)


class _Window(Unshared):
    """Which rows a step draws from, and the buffer that all readers of a source share."""

    _started = ("_buffer", "_latest")

    def __init__(self, capacity: int, pace: fractions.Fraction, verbose: bool) -> None:
        self.capacity, self._pace, self._verbose = capacity, pace, verbose
        self._start()

    def _start(self) -> None:
        self._buffer: ReplayBuffer | None = None
        self._latest: int | None = None  # the step that it was last moved to

    def first_row(self, step: int) -> int:
        return math.floor(step * self._pace)

    def move(self, buffer: ReplayBuffer, step: int, is_closed: Callable[[], bool]) -> list[Tally]:
        is_jump = self._latest is None or abs(step - self._latest) > _QUIET_STEPS
        tallies = buffer.hold(self.first_row(step), is_closed, self._verbose and is_jump)
        self._latest = step
        return tallies

    def buffer(self, inner: Feed, devices: list[Device], prefetch: int) -> ReplayBuffer:
        # The devices are others under another distribution, and after a fork.
        if self._buffer is None or self._buffer.devices != devices:
            self._buffer = ReplayBuffer(inner, devices, self.capacity, prefetch)
            self._latest = None
        return self._buffer


class _Drawing:
    """One reader's routine."""

    def __init__(self, window: _Window, buffer: ReplayBuffer, seed: int) -> None:
        self.tallies: list[Tally] = []
        self._window, self._buffer, self._seed = window, buffer, seed
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_closed = True
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._buffer.interrupt(error)

    def __call__(self, batch: Batch, device: Device) -> Any:
        buffer, first = self._buffer, self._window.first_row(batch.step)
        self.tallies += self._window.move(buffer, batch.step, lambda: self._is_closed)
        places = batch.empty(batch.size, np.int64)
        key = make_key(self._seed, batch.step, _KEY_INDEX, batch.offset)
        args = places, key, first % buffer.length, self._window.capacity, buffer.length
        launch(draw_places, args, rows=batch.size, stream=device.stream)
        drawn = []
        for ring in buffer.rings[device]:
            drawn.append(batch.empty((batch.size, *ring.shape[1:]), ring.dtype))
            device.gather(drawn[-1], ring, places)
        assert buffer.layout is not None
        return buffer.layout.structure.unflatten(drawn)
