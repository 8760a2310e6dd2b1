"""What the distribution tests train on. Each process runs the same code."""

import numpy as np
from numba import cuda
from numba.cuda.random import xoroshiro128p_uniform_float32

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, host, regression


@cuda.jit
def draw(out, key, states):
    i = cuda.grid(1)
    if i < out.shape[0]:
        out[i, 0] = kgs.random.normal(key, i, 0)
        out[i, 1] = xoroshiro128p_uniform_float32(states, 2 * i + 1)


def every_kind_of_draw(batch):
    out = batch.empty((batch.size, 2))
    batch.launch(draw, out, batch.new_key(), batch.rng_states(2))
    return np.hstack([out, batch.uniform((batch.size, 3)), batch.normal((batch.size, 5))])


TARGETS = np.linspace(-1, 1, 8, dtype="float32")


@cuda.jit
def look_up(x, y, key, table, offset):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(3):
            x[i, j] = kgs.random.normal(key, i, j)
        y[i, 0] = x[i, 0] + table[offset + i]


def table_rows(batch):
    """It can be traced, and each row depends on its place in the global batch."""
    x, y = batch.empty((batch.size, 3)), batch.empty((batch.size, 1))
    batch.launch(look_up, x, y, batch.new_key(), batch.resident(TARGETS), batch.offset)
    return x, y


def logged_regression(log):
    def routine(batch):
        log.add((batch.offset, batch.size))
        return regression(batch)

    return routine


def local_parts(value):
    """Each local replica's device number and rows."""
    if BACKEND == "jax":
        return [(shard.device.id, np.asarray(shard.data)) for shard in value.addressable_shards]
    return [(int(part.backing_device[-1]), host(part)) for part in value.values]
