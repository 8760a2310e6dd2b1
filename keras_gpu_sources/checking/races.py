"""A short race between a routine and a model, to test the hand-over on this machine."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_gpu_sources import random
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.kernels.cuda_target import cuda
from keras_gpu_sources.sources.device_source import DeviceSource

_ROWS, _COLUMNS, _STEPS = 256, 256, 40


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
    """Gives each row's extremes as they are before, and again after, a long computation."""

    def __init__(self, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds

    def compute_output_shape(self, input_shape: Any) -> tuple[Any, int]:
        return input_shape[0], 4

    def call(self, x: Any) -> Any:
        ops = keras.ops
        first = [ops.min(x, axis=1), ops.max(x, axis=1)]
        work = ops.outer(ops.tile(first[0], 4), ops.ones(4 * _ROWS)) if self.rounds else x
        for _ in range(self.rounds):
            work = ops.tanh(ops.matmul(work, work))
        late = ops.where(work[:_ROWS, :1] > -2, x, -1)  # `x` itself, but only once `work` is done
        return ops.stack([*first, ops.min(late, axis=1), ops.max(late, axis=1)], axis=1)


def wrong_steps(device: str, kernel_rounds: int, model_rounds: int) -> list[int]:
    """The steps at which the model saw anything but the step's own number."""

    def routine(batch: Batch) -> Array:
        x = batch.empty((batch.size, _COLUMNS))
        batch.launch(stamp_slowly, x, batch.step + 1, kernel_rounds, batch.new_key())
        return x

    # With a stream of its own, nothing but the hand-over orders the routine and the model.
    source = DeviceSource(
        routine, batch_size=_ROWS, num_batches=_STEPS, device=device, isolated_stream=True
    )
    model = keras.Sequential(
        [keras.Input((_COLUMNS,), batch_size=_ROWS), _ReadsFirstAndLast(model_rounds)]
    )
    seen = model.predict(source, verbose=0).reshape(_STEPS, -1)
    return [step for step in range(_STEPS) if (seen[step] != step + 1).any()]


def races(device: str) -> Iterator[tuple[str, list[int]]]:
    """Runs each race, and yields its description and its wrong steps."""
    on_gpu = device.startswith("cuda")
    yield "a slow kernel and a fast model", wrong_steps(device, 100_000 if on_gpu else 1000, 0)
    yield "a fast kernel and a slow model", wrong_steps(device, 0, 100 if on_gpu else 1)
