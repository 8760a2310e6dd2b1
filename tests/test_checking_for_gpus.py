"""On the CPU, `kgs.check` finds what would fail only on a GPU."""

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs

pytestmark = pytest.mark.once
INPUTS = np.random.default_rng(0).random(400, np.float32)


@cuda.jit
def double(x, y):
    i = cuda.grid(1)
    if i < x.shape[0]:
        y[i] = 2 * x[i]


def labelled(inputs):
    def routine(batch):
        y = batch.empty(batch.size)
        batch.launch(double, inputs(batch, slice(4 * batch.step, 4 * batch.step + 4)), y)
        return y

    return kgs.DeviceSource(routine, batch_size=4, num_batches=50, device="cpu")


def test_a_slice_of_a_host_array_is_a_fault():
    with pytest.raises(kgs.CheckError, match=r"`double` gets a float32 .*batch\.resident"):
        kgs.check(labelled(lambda batch, rows: INPUTS[rows]))


@pytest.mark.parametrize(
    "inputs",
    [
        lambda batch, rows: batch.resident(INPUTS)[rows],
        lambda batch, rows: batch.asarray(INPUTS[rows]),
        lambda batch, rows: batch.xp.asarray(INPUTS[rows]),
        lambda batch, rows: batch.uniform(4) * 2,
    ],
    ids=["resident", "asarray", "xp.asarray", "computed"],
)
def test_an_array_that_a_gpu_would_hold_is_none(inputs):
    assert kgs.check(labelled(inputs)).device == "cpu"


def test_a_routines_own_state_is_none():
    state = []

    def inputs(batch, rows):
        state[:] = state or [batch.uniform(4) + 1]
        state[0] *= 0.5
        return state[0]

    assert kgs.check(labelled(inputs), replay=False).device == "cpu"


def test_a_wait_for_the_whole_gpu_is_a_fault():
    def inputs(batch, rows):
        cuda.synchronize()
        return batch.uniform(4)

    with pytest.raises(kgs.CheckError, match=r"whole GPU.*batch\.stream\.synchronize"):
        kgs.check(labelled(inputs))
