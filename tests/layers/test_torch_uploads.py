"""Once warm, a layer uploads nothing on torch, where each upload makes the host wait."""

import pickle

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.native import native
from tests.layers.helpers import BACKEND, VARIANTS, noise, numpy

if BACKEND != "torch":
    pytest.skip("needs torch", allow_module_level=True)

import torch

pytestmark = pytest.mark.colab


class Uploads(torch.overrides.TorchFunctionMode):
    """Notes each tensor that is made from data of the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.to):
            data = args[0]
            if not isinstance(data, torch.Tensor) or data.is_cpu:
                self.found.append(data)
        return function(*args, **(kwargs or {}))


def uploads_when_warm(layer, data):
    data = keras.tree.map_structure(keras.ops.convert_to_tensor, data)
    layer(data, training=True)
    with Uploads() as uploads:
        layer(data, training=True)
    return uploads.found


@pytest.mark.parametrize("name", VARIANTS)
def test_a_warm_layer_uploads_nothing(name):
    with keras.device("meta"):
        assert uploads_when_warm(*VARIANTS[name]()) == []


def test_the_check_sees_an_upload():
    with keras.device("meta"):
        assert uploads_when_warm(keras.layers.Lambda(lambda x: keras.ops.add(x, [1.0])), noise())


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
