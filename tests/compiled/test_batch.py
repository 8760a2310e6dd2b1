"""Each member of `batch`, inside the step. The control is the same routine with compiled=False."""

import keras
import numpy as np
import pytest
from numba import cuda
from numba.cuda.random import xoroshiro128p_uniform_float32

import keras_gpu_sources as kgs
from tests.compiled import routines
from tests.compiled.routines import in_step, set_all, source
from tests.sources.helpers import host

TABLE = np.linspace(0, 1, 12).reshape(3, 4) + 2**30  # float32 would hold none of the fractions
COUNTS = np.arange(3, dtype="int32")


@cuda.jit
def from_states(out, states, table, counts, seed):
    i = cuda.grid(1)
    if i < out.shape[0]:
        out[i, 0] = xoroshiro128p_uniform_float32(states, 2 * i + 1)
        out[i, 1] = table[i % 4] - 2**30
        out[i, 2] = seed % 1000 + counts[2]


@cuda.jit
def add_to(target, source):
    i = cuda.grid(1)
    if i < target.shape[0]:
        target[i] += source[i]


ramp = kgs.CudaKernel(
    """
    #include <kgs/random.cuh>
    __global__ void ramp(float* x, int rows, short step, float scale, kgs::Key key) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < rows) x[i] = step + scale * kgs::uniform(key, i, 0);
    }""",
    "ramp",
)


def members(batch):
    out = batch.empty((batch.size, 3))
    row = batch.resident(TABLE)[batch.step % 3 - 3]
    batch.launch(from_states, out, batch.rng_states(2), row, batch.resident(COUNTS), batch.seed)
    wide = batch.zeros((batch.size, 2), "float64")
    batch.launch(set_all, wide[:, 1:], np.minimum(1, 0.1 * batch.step) + batch.offset + batch.epoch)
    c_made = batch.empty(batch.size)
    batch.launch(ramp, c_made, batch.size, batch.step, 2, batch.new_key())
    return [out, batch.uniform((batch.size, 5)), batch.normal((batch.size, 2, 3)), wide, c_made]


def views(batch):
    x = batch.normal((batch.size, 4))
    before = x.T.reshape(-1)  # which NumPy copies
    first = x[:, 0]
    batch.launch(add_to, first, x[::-1, 2])
    batch.launch(add_to, x.T[1], x.T[1])
    return [x, first, x[..., None, 1:3], before.reshape(batch.size, 4), x.reshape(batch.size, 2, 2)]


@pytest.mark.colab
@pytest.mark.filterwarnings("ignore:This source's float64")
@pytest.mark.parametrize("routine", [members, views])
def test_the_step_sees_the_ordinary_batch(routine):
    ordinary = host(source(routine, compiled=False).at(2))
    for got, looped, expected in zip(
        in_step(routine), host(source(routine).at(2)), ordinary, strict=True
    ):
        np.testing.assert_array_equal(got, expected.astype(got.dtype))
        np.testing.assert_array_equal(looped, expected, strict=True)


@pytest.mark.colab
def test_keras_ops_and_kernels_take_each_others_results():
    ops = keras.ops

    def routine(batch):
        x = batch.normal((batch.size, 3))
        total, copy = batch.zeros(batch.size), ops.convert_to_tensor(x)
        batch.launch(add_to, total, ops.sum(x, axis=1))
        batch.launch(set_all, x, 7.0)
        scaled = ops.multiply(copy, ops.cast(batch.step + 1, "float32"))
        return [
            copy,
            total,
            scaled,
            ops.concatenate([x, ops.tanh(x[:, :1])], 1),
            ops.argmax(copy, 1),
        ]

    x = host(source(lambda batch: batch.normal((batch.size, 3)), compiled=False).at(2))
    expected = [x, x.sum(1), 3 * x, np.tile([7, 7, 7, np.tanh(7)], (8, 1)), x.argmax(1)]
    for got, want in zip(in_step(routine), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def test_operations_that_do_not_convert_their_inputs():
    def routine(batch):
        x = batch.normal((batch.size, 3))
        return [
            keras.ops.where(batch.step > 1, keras.ops.stop_gradient(x), keras.ops.zeros_like(x))
        ]

    expected = source(lambda batch: batch.normal((batch.size, 3)), compiled=False).at(2)
    np.testing.assert_array_equal(in_step(routine)[0], host(expected))


def test_ops_launch_takes_the_batchs_arrays_and_keys():
    def routine(batch):
        x, y = kgs.ops.InOut(batch.zeros((batch.size, 3))), kgs.ops.Out((batch.size, 1))
        return list(kgs.ops.launch(routines.generate, x, y, batch.new_key(), 1.0))

    for got, expected in zip(in_step(routine), host(source(compiled=False).at(2)), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_check_passes_a_sound_routine():
    assert "No fault found" in str(kgs.check(source(routines.classify)))
