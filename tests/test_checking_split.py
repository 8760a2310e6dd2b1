"""`kgs.check` makes a batch in two halves too, as replicas would."""

import pytest
from numba import cuda

import keras_gpu_sources as kgs

pytestmark = pytest.mark.once


@cuda.jit
def block_for_each_row(x, key, draws_by_thread):
    row, column = cuda.blockIdx.x, cuda.threadIdx.x
    x[row, column] = kgs.random.uniform(key, cuda.grid(1) if draws_by_thread else row, column)


def source_of(draws_by_thread):
    def routine(batch):
        x = batch.empty((batch.size, 4))
        args = x, batch.new_key(), draws_by_thread
        batch.launch(block_for_each_row, *args, grid=batch.size, block=4)
        return x

    return kgs.DeviceSource(routine, batch_size=8)


def test_rows_that_depend_on_the_replicas_are_a_fault():
    assert kgs.check(source_of(False)).outputs[0].shape == (8, 4)
    with pytest.raises(kgs.CheckError, match=r"two halves.*`block_for_each_row`"):
        kgs.check(source_of(True))
