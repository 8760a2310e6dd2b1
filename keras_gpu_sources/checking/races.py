"""A short race between a routine and a model, to test the hand-over on this machine."""

import timeit
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_gpu_sources import random
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.sources.device_source import DeviceSource

_ROWS, _COLUMNS, _STEPS = 128, 16, 40
# Several times what Python needs for a step, so that the device falls ever further behind.
_SLOW_SECONDS = 0.01
_KERNEL_ROUNDS = [4**power for power in range(12)]
_MATRIX_SIDES = [2**power for power in range(4, 14)]


@cached
@cuda.jit
def stamp_slowly(x: Array, step: int, rounds: int, key: Any) -> None:
    """Writes the step into every cell, but only after a long computation."""
    row = cuda.grid(1)
    if row < x.shape[0]:
        total = np.float32(0)
        for draw in range(rounds):
            total += random.uniform(key, row, draw)
        for column in range(x.shape[1]):
            x[row, column] = step if total >= 0 else -1


class _ReadsFirstAndLast(keras.layers.Layer):
    """Gives each cell as it is before, and again after, products of matrices of this `side`."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, int]:
        return input_shape[0], 2 * _COLUMNS

    def call(self, x: Any) -> Any:
        ops = keras.ops
        first = ops.maximum(x, -1.0)
        work = ops.broadcast_to(first[:1, :1], (self.side, self.side))
        for _ in range(4):
            work = ops.tanh(ops.matmul(work, work))
        last = ops.where(work[:1, :1] > -2, x, -1.0)  # `x` itself, but only once `work` is done
        return ops.concatenate([first, last], axis=1)


def _source(device: str, kernel_rounds: int) -> DeviceSource:
    def routine(batch: Batch) -> Array:
        x = batch.empty((batch.size, _COLUMNS))
        batch.launch(stamp_slowly, x, batch.step + 1, kernel_rounds, batch.new_key())
        return x

    # With a stream of its own, nothing but the hand-over orders the routine and the model.
    return DeviceSource(
        routine, batch_size=_ROWS, num_batches=_STEPS, device=device, isolated_stream=True
    )


def _predict(source: DeviceSource, side: int) -> Any:
    inputs = keras.Input((_COLUMNS,), batch_size=_ROWS)
    return keras.Sequential([inputs, _ReadsFirstAndLast(side)]).predict(source, verbose=0)


def _run_ahead(source: DeviceSource, side: int) -> Any:
    """Reads no result until the end. `predict` may wait at each step, which hides early reuse."""
    layer = _ReadsFirstAndLast(side)
    return keras.ops.convert_to_numpy(keras.ops.stack([layer(x) for x in source]))


def _slow_size(sizes: list[int], work: Callable[[int], Any]) -> int:
    """The first size at which `work` is slow on this device, beyond the cost of calling it."""

    def seconds(size: int) -> float:
        # The least of three, since the first call compiles.
        return min(
            timeit.repeat(lambda: keras.ops.convert_to_numpy(work(size)), number=1, repeat=3)
        )

    enough = seconds(sizes[0]) + _SLOW_SECONDS
    return next((size for size in sizes[1:] if seconds(size) > enough), sizes[-1])


def _wrong_steps(seen: np.ndarray) -> list[int]:
    """The steps at which the model saw anything but the step's own number."""
    return [
        step for step, cells in enumerate(seen.reshape(_STEPS, -1)) if (cells != step + 1).any()
    ]


def races(device: str) -> Iterator[tuple[str, list[int]]]:
    """Runs each race, and yields its description and its wrong steps."""
    rounds = _slow_size(_KERNEL_ROUNDS, lambda rounds: _source(device, rounds).at(0))
    yield "a slow kernel and a fast model", _wrong_steps(_predict(_source(device, rounds), 2))

    x = _source(device, 0).at(0)
    side = _slow_size(_MATRIX_SIDES, lambda side: _ReadsFirstAndLast(side)(x))
    yield "a fast kernel and a slow model", _wrong_steps(_predict(_source(device, 0), side))
    yield "the same, with Python far ahead", _wrong_steps(_run_ahead(_source(device, 0), side))
