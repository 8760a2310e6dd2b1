"""The routines use raw pointers, so they are held to the portable code, and to their arrays."""

import signal

import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.cpu import calling
from tests import processes
from tests.layers.helpers import BACKEND, compiled, noise, numpy, portable
from tests.ops.cpu import comparisons

GUARDED = "-m", "tests.ops.cpu.guarded"


@pytest.mark.colab
@pytest.mark.parametrize("name", comparisons.CASES)
def test_both_paths_agree(name):
    for seed in range({"torch": 60, "tensorflow": 15, "jax": 2}[BACKEND]):
        comparisons.compare(name, 1000 + seed)


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.colab
def test_nothing_beside_an_array_is_touched_and_a_failed_allocation_is_an_error():
    assert processes.run(*GUARDED, 400).endswith("colors 399\n")


@pytest.mark.slow
@pytest.mark.once
def test_the_guards_catch_a_write_of_four_bytes_too_many():
    assert processes.run(*GUARDED, 1, "overrun", returncode=-signal.SIGSEGV) == "blur 0\n"


@pytest.mark.slow
@pytest.mark.once
def test_a_cpu_with_no_avx():
    printed = processes.run(*GUARDED, 40, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")
    assert printed.endswith("colors 39\n")


@pytest.mark.parametrize("batch", [1, 3])
def test_a_small_batch_of_large_images_is_shared_in_bands(batch):
    def chain():
        return kgs.layers.Pipeline(
            [
                kgs.layers.RandomRotation(0.1, seed=1),
                kgs.layers.RandomColorJitter(contrast_factor=0.4, hue_factor=0.1, seed=2),
                kgs.layers.RandomGaussianBlur(1.0, 9, (0.5, 2.0), p=0.7, seed=3),
                kgs.layers.Resizing(311, 290, antialias=True),
            ]
        )

    x, run = noise(batch, 333, 301, 3), compiled(chain())
    found = [run(x) for _ in range(2)]  # XLA shares a launch once it knows that to pay
    with portable():
        run = compiled(chain())
        np.testing.assert_allclose(found, [run(x) for _ in range(2)], atol=0.05)


@pytest.mark.once
def test_a_sample_that_a_coin_passes_over_is_not_read_for_its_neighbours():
    x = noise(8, 9, 9, 3)
    x[:, 4, 4] = np.nan
    spread = np.isnan(numpy(kgs.layers.RandomGaussianBlur((1, 1), p=0.5, seed=0)(x))).sum((1, 2, 3))
    assert spread.min() == 3 and spread.max() > 3


@pytest.mark.once
def test_a_result_is_aligned_for_the_widest_vector():
    assert {calling.empty((n, 3), "uint8").ctypes.data % 64 for n in range(1, 20)} == {0}
