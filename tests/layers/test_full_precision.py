"""The ways by which a layer keeps a GPU from TF32 give the right values."""

import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.native import native
from tests.layers.helpers import BACKEND, both_ways, make, noise, numpy


def test_the_filters_that_a_gpu_would_run_equal_scipy(as_on_a_gpu):
    x, kernel = noise(1, 13, 8, 1), np.random.default_rng(0).random((11, 10)) / 55

    def run(x):
        return kgs.ops.filter2d(x, kernel), kgs.ops.gaussian_blur(x, 1.3)

    for filtered, blurred in both_ways(run, x):
        expected = ndimage.correlate(x.astype(float), kernel[None, :, :, None])
        np.testing.assert_allclose(filtered, expected, rtol=0, atol=1e-3)
        expected = ndimage.gaussian_filter(x.astype(float), 1.3, axes=(1, 2))
        np.testing.assert_allclose(blurred, expected, rtol=0, atol=1e-3)


def test_the_product_that_a_gpu_would_run_equals_numpy(as_on_a_gpu):
    a, b = noise(2, 5, 12), noise(2, 12, 7, seed=1)
    for result in both_ways(native.matmul, a, b):
        np.testing.assert_array_equal(result, a @ b)


@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize("name", ["RandomElasticTransform", "RandomSharpness", "GaussianBlur"])
def test_a_callers_autocast_changes_nothing(name):
    import torch

    with torch.autocast("cpu", torch.bfloat16):
        result = make(name)(noise())
    np.testing.assert_array_equal(numpy(result), numpy(make(name)(noise())))
