"""On torch a layer keeps its constants on the device, since an upload makes the host wait."""

import pickle

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.native import native
from tests.layers.helpers import BACKEND, noise, numpy

if BACKEND != "torch":
    pytest.skip("needs torch", allow_module_level=True)

import torch


@pytest.mark.slow
def test_a_kept_constant_serves_other_devices_modes_dtypes_and_copies():
    kernel, x = np.array([[0.11, -0.23, 0.37]]), noise()
    expected = ndimage.correlate(x.astype(float), kernel[None, :, :, None])
    layer = kgs.layers.Filter2D(kernel)
    with keras.device("meta"):
        assert layer(x).is_meta
    with torch.inference_mode():
        np.testing.assert_allclose(numpy(layer(x)), expected, atol=1e-3)

    images = torch.from_numpy(x).requires_grad_()
    layer(images).sum().backward()
    np.testing.assert_allclose(numpy(images.grad)[:, :, 1:-1], kernel.sum(), atol=1e-6)

    for other in (torch.compile(layer, backend="eager"), pickle.loads(pickle.dumps(layer))):
        np.testing.assert_allclose(numpy(other(images)), expected, atol=1e-3)
    assert native.constant(kernel, images.double()).tolist() == kernel.tolist()
