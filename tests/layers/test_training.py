"""`fit` with layers behind weights, and with images of several sizes."""

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from tests.layers.helpers import ALWAYS, BACKEND, HEIGHT, WIDTH, make, noise, numpy, scipy_warp

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("xla", [False, True] if BACKEND == "tensorflow" else ["auto"])
def test_weights_in_front_of_the_layers_get_gradients(xla):
    front = keras.layers.Dense(3, kernel_initializer="identity")
    layers = [make(name) for name in ("RandomRotation", "RandomGaussianBlur", "RandomColorJitter")]
    model = keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), front, *layers])
    model.compile(keras.optimizers.SGD(1e-6), "mse", jit_compile=xla)
    # Only TensorFlow traces a second batch size as unknown.
    model.fit(noise(), 0 * noise(), batch_size=10 if BACKEND == "tensorflow" else 16, verbose=0)
    assert (np.diag(numpy(front.kernel)) < 0.999).all()


def test_a_model_of_any_image_size_trains():
    """With pinned ranges SciPy gives the targets, so a loss means that a size went wrong."""
    layers = [
        kgs.layers.RandomRotation((0.5, 0.5)),
        kgs.layers.RandomGaussianBlur(ALWAYS, 5, (0.8, 0.8)),
        kgs.layers.RandomResizedCrop(6, 8, (1, 1), (4 / 3, 4 / 3)),
    ]

    def batch(scale):
        x = noise(2, int(6 * scale), int(8 * scale), 3)
        blurred = ndimage.gaussian_filter(x[:, ::-1, ::-1], 0.8, radius=2, axes=(1, 2))
        zoom = np.diag([scale, scale, 1])
        return x, np.float32([scipy_warp(image, zoom, size=(6, 8)) for image in blurred])

    same = keras.layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((None, None, 3)), *layers, same])
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=BACKEND != "torch")
    batches = (batch(scale) for scale in (1.5, 2))
    history = model.fit(batches, steps_per_epoch=2, shuffle=False, verbose=0).history
    assert history["loss"][0] < 0.01
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [2] * 3
