import itertools

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops import borders
from tests.layers.helpers import BACKEND, noise, not_on_jax, numpy

pytestmark = not_on_jax
NUMPY_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


@pytest.mark.parametrize("mode", NUMPY_MODES)
def test_a_pad_is_numpys_whether_shorter_or_longer_than_the_image(mode):
    x = noise(2, 4, 3)
    options = {"constant_values": 9} if mode == "constant" else {}
    for lengths in itertools.product([0, 1, 3, 4, 9], repeat=2):
        padded = borders.pad(keras.ops.convert_to_tensor(x), 1, lengths, mode, 9.0)
        expected = np.pad(x, [(0, 0), lengths, (0, 0)], NUMPY_MODES[mode], **options)
        np.testing.assert_array_equal(numpy(padded), expected, err_msg=str(lengths))


@pytest.mark.parametrize("mode", NUMPY_MODES)
def test_the_gradient_of_a_blur_is_its_transpose_at_the_borders_too(mode):
    def blur(x):
        return kgs.ops.gaussian_blur(x, 1.5, 7, mode)

    upstream = noise(1, 4, 5, 1) / 255
    columns = numpy(blur(np.eye(20, dtype="float32").reshape(20, 4, 5, 1))).reshape(20, 20)
    x = keras.ops.convert_to_tensor(noise(1, 4, 5, 1, seed=1))
    if BACKEND == "torch":
        blur(x.requires_grad_()).backward(keras.ops.convert_to_tensor(upstream))
        gradient = x.grad
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            y = blur(x)
        gradient = tape.gradient(y, x, tf.constant(upstream))
    np.testing.assert_allclose(numpy(gradient).ravel(), columns @ upstream.ravel(), atol=1e-5)
