"""`kgs.check` finds a distribution's parameter out of range. tests/gpu has these on a GPU."""

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.random.keys import make_key

pytestmark = pytest.mark.once

RATES = np.array([[1], [2], [-0.5], [4]], "float32")
HUGE = np.full((4, 1), 1e10, "float32")


@cuda.jit
def epidemic(x, step, key):
    row = cuda.grid(1)
    if row < x.shape[0]:
        x[row] = 100.5 - kgs.random.binomial(key, row, 7, 100, 0.25 + step * row)


epidemic_in_c = kgs.CudaKernel(
    """
    #include <kgs/random.cuh>
    __global__ void epidemic(float* x, double step, kgs::Key key) {
        int row = blockIdx.x * blockDim.x + threadIdx.x;
        if (row < 4) x[row] = 100.5 - kgs::binomial(key, row, 7, 100, 0.25 + step * row);
    }""",
    "epidemic",
)


def check(routine, **options):
    return kgs.check(kgs.DeviceSource(routine, batch_size=4, num_batches=9, seed=0, **options))


@pytest.mark.colab
@pytest.mark.parametrize("kernel", [epidemic, epidemic_in_c], ids=["numba", "c"])
def test_a_minus_one_that_reaches_no_output_is_found(kernel):
    def routine_with(step):
        def routine(batch):
            x = batch.empty(batch.size)
            batch.launch(kernel, x, step, batch.new_key())
            return x

        return routine

    message = r"1 fault.*\n- Kernel `epidemic` gave `binomial` n=100 and p=1.375 at row 3, draw 7"
    with pytest.raises(kgs.CheckError, match=message):
        check(routine_with(0.375))
    assert "No fault" in str(check(routine_with(0.25)))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_method_of_the_batch_is_named(compiled):
    message = r"1 fault.*\n.*`batch.poisson` rate=-0.5 at row 2, draw 0, and got -1. The rate must"
    with pytest.raises(kgs.CheckError, match=message):
        check(lambda b: b.poisson((b.size, 3), b.resident(RATES)), compiled=compiled)


def test_a_count_too_large_for_its_dtype():
    def routine(batch):
        return batch.poisson((batch.size, 1), batch.resident(HUGE)), batch.normal(batch.size)

    with pytest.raises(kgs.CheckError, match=r'drew \d{10,11} .* Pass dtype="int64"'):
        check(routine)


def test_a_call_in_plain_python_counts_only_during_the_check():
    def routine(batch):
        low = 3 if batch.step == 1 else 0
        return batch.normal(batch.size) + kgs.random.integers(batch.new_key(), 0, 0, low, 3)

    with pytest.raises(kgs.CheckError, match="The routine gave `integers` low=3 and high=3"):
        check(routine)
    assert kgs.random.integers(make_key(0, 0, 0, 0), 0, 0, 3, 3) == -1
    assert "No fault" in str(check(lambda batch: batch.normal(batch.size)))
