"""The distributions in a GPU's build. The CPU's bits are the control."""

import dataclasses

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests import test_checking_parameters as checked
from tests.kernels.distribution_kernels import FROZEN, digests, in_c, in_numba

pytestmark = [pytest.mark.gpu, pytest.mark.once]

KERNELS = {
    "numba": lambda: in_numba,
    "numba, fastmath": lambda: cuda.jit(fastmath=True)(in_numba.py_func),
    "c": lambda: in_c,
    "c, fast math": lambda: dataclasses.replace(in_c, options=["--use_fast_math"]),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_gpu_has_the_frozen_bits(gpu, kind):
    import cupy

    with cupy.cuda.Stream() as stream:
        assert digests(kernel=KERNELS[kind](), xp=cupy, stream=stream) == FROZEN


def test_the_methods_of_a_batch_agree_with_the_cpu(framework):
    weights = np.arange(24, dtype="float32").reshape(8, 1, 3) % 5

    def routine(batch):
        rates = batch.gamma((batch.size, 3), [0.05, 1.5, 1e4])
        counts = batch.poisson((batch.size, 2, 3), rates[:, None, ::-1], dtype="int64")
        labels = batch.categorical((batch.size, 5), weights)
        moved = batch.uniform(rates.shape, -1, rates), batch.normal(8, 0.1, 3.0, "float64")
        made[batch.device] = [x.tolist() for x in (rates, counts, labels, *moved)]
        return rates

    made = {}
    for device in ("cpu", "cuda"):
        kgs.DeviceSource(routine, batch_size=8, seed=1, device=device).at(3)
    assert made["cuda:0"] == made["cpu"]


@pytest.mark.parametrize("kernel", [checked.epidemic, checked.epidemic_in_c], ids=["numba", "c"])
def test_check_finds_a_kernels_parameter_out_of_range(framework, kernel):
    checked.test_a_minus_one_that_reaches_no_output_is_found(kernel)


@pytest.mark.parametrize("compiled", [False, True])
def test_check_finds_a_methods(framework, compiled):
    checked.test_a_method_of_the_batch_is_named(compiled)
