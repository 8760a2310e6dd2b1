"""Routines that XLA rounds otherwise, and a kernel that fails inside the step."""

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, linear, only_on

pytestmark = only_on("tensorflow", "jax")


def lorenz(batch):
    def step(_, state):
        x, y, z = keras.ops.unstack(state, axis=1)
        slope = [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]
        return state + 0.02 * keras.ops.stack(slope, axis=1)

    start = keras.ops.convert_to_tensor(batch.normal((batch.size, 3)))
    return start, keras.ops.fori_loop(0, 1000, step, start)[:, :1]


def stateless_normal(batch):
    import tensorflow as tf

    x = tf.random.stateless_normal((batch.size, 3), [keras.ops.convert_to_tensor(batch.step), 1])
    return x, x[:, :1]


@pytest.mark.parametrize("routine", [lorenz, stateless_normal][: 1 + (BACKEND == "tensorflow")])
def test_it_trains(routine):
    source = kgs.DeviceSource(routine, batch_size=16, num_batches=2, seed=0, compiled=True)
    assert 0 < linear(jit_compile=True).fit(source, verbose=0).history["loss"][0] < np.inf


@cuda.jit
def overruns_at_step_5(x, step):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(x.shape[1] + (step == 5)):
            x[i, j] = 1


def test_a_kernel_that_fails_leaves_the_weights_as_they_were():
    def routine(batch):
        x = batch.empty((batch.size, 3))
        batch.launch(overruns_at_step_5, x, batch.step)
        return x, x[:, :1]

    model, twin = (linear(jit_compile=True, steps_per_execution=4) for _ in range(2))
    with pytest.raises(Exception, match="`overruns_at_step_5` failed"):
        model.fit(kgs.DeviceSource(routine, batch_size=2, num_batches=12, compiled=True), verbose=0)
    steps = 5 if BACKEND == "tensorflow" else 4  # which changes its variables in place
    twin.fit(np.ones((2 * steps, 3)), np.ones((2 * steps, 1)), batch_size=2, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], twin.get_weights()[0], rtol=1e-6)
