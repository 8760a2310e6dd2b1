"""Where a routine runs, and where the portable code has to."""

from unittest import mock

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.cpu import calling
from tests.layers.helpers import BACKEND, compiled, gradient, make, noise, numpy, portable

only_on_jax = pytest.mark.skipif(BACKEND != "jax", reason="JAX chooses after it has traced")
only_on_torch = pytest.mark.skipif(BACKEND != "torch", reason="the others fuse their draws")


@pytest.fixture
def routines(monkeypatch):
    """Gives the names of the routines for pixels that have been called."""
    monkeypatch.setattr(calling, "run", run := mock.Mock(wraps=calling.run))
    return lambda: [call.args[0][4:] for call in run.mock_calls if call.args[0].startswith("cpu.")]


def simclr():
    names = "RandomResizedCrop RandomFlip RandomColorJitter RandomGrayscale RandomGaussianBlur"
    return kgs.layers.Pipeline([make(name) for name in names.split()])


def geometric():
    names = "RandomFlip RandomRotation RandomZoom RandomTranslation RandomShear"
    return kgs.layers.Pipeline([make(name) for name in names.split()])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_chain_is_one_routine_for_each_kind_of_work(dtype, routines):
    x = noise().astype(dtype)
    found = compiled(simclr())(x)
    assert routines() == ["warp", "color", "blur"]
    with portable():
        np.testing.assert_allclose(found, compiled(simclr())(x), atol=0.01)
    assert len(routines()) == 3


@pytest.mark.once
def test_what_no_routine_covers_is_left_to_the_portable_code(routines):
    make("RandomBrightness", dtype="float64")(noise())
    assert routines() == []


def gradient_of(layer, x):
    def loss(x):
        return keras.ops.sum(keras.ops.square(layer(x, training=True) / 255))

    return gradient(loss, keras.ops.convert_to_tensor(x))


def test_a_gradient_is_the_portable_one():
    found = numpy(gradient_of(simclr(), noise()))
    with portable():
        expected = numpy(gradient_of(simclr(), noise()))
    assert np.abs(expected).mean() > 1e-4
    np.testing.assert_allclose(found, expected, atol=1e-6)


@only_on_jax
def test_only_a_program_for_this_cpu_calls_a_routine():
    import jax

    blur, x = jax.jit(lambda x: kgs.ops.gaussian_blur(x, 1.0)), noise()
    target = "keras_gpu_sources_launch"
    assert target in blur.lower(x).as_text()
    assert target not in blur.trace(x).lower(lowering_platforms=("cuda",)).as_text()
    assert target not in jax.export.export(blur)(x).mlir_module()
    np.testing.assert_allclose(jax.vmap(blur)(x[None])[0], blur(x), atol=1e-3)


@only_on_torch
def test_the_geometric_chain_takes_at_most_60_operations(monkeypatch):
    from keras_gpu_sources.ops.native import native
    from tests.layers.compiled.on_torch import Call

    layer, x = geometric(), keras.ops.convert_to_tensor(noise())
    layer(x)
    monkeypatch.setattr(native, "may_use_routines", lambda is_random: True)  # though we count
    with Call() as call:
        layer(x)
    assert 0 < len(call.operations) <= 60


@only_on_torch
def test_a_draw_has_the_same_bits_on_both_paths():
    class Numbers(kgs.layers.PixelLayer):
        def transform(self, images, draws):
            return draws.uniform(shape=images.shape[1:]) + draws.uniform()[:, None, None, None]

    found = numpy(Numbers(seed=2**31 - 1)(noise()))
    with portable():
        np.testing.assert_array_equal(found, numpy(Numbers(seed=2**31 - 1)(noise())))
