import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.warping import warp
from tests.layers.helpers import (
    BACKEND,
    SCIPY_MODES,
    both_ways,
    compiled,
    gradient,
    noise,
    numpy,
    scipy_warp,
    slow_but,
)

BOUND = 0.02  # on a scale of 0 to 255


def matrices(count, projective):
    """Maps that reach several image widths beyond the border."""
    rng = np.random.default_rng(1)
    spread = [[1, 1, 12], [1, 1, 12], [0.01 * projective, 0.01 * projective, 0]]
    return np.float32(np.eye(3) + rng.uniform(-1, 1, (count, 3, 3)) * spread)


def homography(stacked, projective):
    entries = [stacked[:, i // 3, i % 3] for i in range(9)]
    return Homography(tuple(entries if projective else [*entries[:6], 0.0, 0.0, 1.0]))


@pytest.mark.parametrize("mode", slow_but(SCIPY_MODES, "reflect", "constant"))
def test_warps_equal_scipy(mode):
    batches = [noise(6, 9, 13, 3), noise(6, 1, 2, 1)]
    cases = [
        (x, order, projective) for x in (0, 1) for order, projective in ((1, 0), (1, 1), (0, 0))
    ]

    def run(affine, projective, *batches):
        return [
            warp(
                batches[x],
                homography(projective if bends else affine, bends),
                (11, 10),
                interpolation="bilinear" if order else "nearest",
                fill_mode=mode,
                fill_value=70.0,
            )
            for x, order, bends in cases
        ]

    for results in both_ways(run, matrices(6, 0), matrices(6, 1), *batches):
        for (x, order, bends), result in zip(cases, results, strict=True):
            pairs = zip(batches[x], matrices(6, bends), strict=True)
            expected = [scipy_warp(image, m, mode, 70.0, order, (11, 10)) for image, m in pairs]
            np.testing.assert_allclose(result, expected, rtol=0, atol=BOUND)


@pytest.mark.parametrize("mode", slow_but(SCIPY_MODES, "reflect", "constant"))
def test_a_rotation_of_noise_at_224_pixels_is_within_the_bound(mode):
    x, angle = noise(1, 224, 224, 1), 2 * np.pi * 0.1
    matrix = np.eye(3)
    matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    matrix[:2, 2] = 112 - matrix[:2, :2] @ [112, 112]
    layer = kgs.layers.RandomRotation((0.1, 0.1), fill_mode=mode)
    for result in both_ways(layer, x) if BACKEND != "jax" else [numpy(layer(x))]:
        np.testing.assert_allclose(result[0], scipy_warp(x[0], matrix, mode), rtol=0, atol=BOUND)


def gradients(function, x):
    """In each way that the backend can run it."""
    return both_ways(lambda x: gradient(function, x), x)


def test_gradients_are_exact_for_a_warp_and_a_blur():
    """Both are linear, so `<f(x), y>` equals `<x, gradient>`."""
    x, y = noise(6, 9, 13, 3) / 255 - 0.5, noise(6, 9, 13, 3, seed=1) / 255 - 0.5
    matrix = homography(keras.ops.convert_to_tensor(matrices(6, 0)), False)

    def product(x):
        moved = warp(
            x, matrix, (9, 13), interpolation="bilinear", fill_mode="reflect", fill_value=0.0
        )
        return keras.ops.sum(kgs.ops.gaussian_blur(moved, 0.5) * keras.ops.convert_to_tensor(y))

    expected = float(product(keras.ops.convert_to_tensor(x)))
    assert abs(expected) > 0.1
    for found in gradients(product, x):
        assert np.sum(found * x) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("mode", ["reflect", "constant"])
def test_samples_that_p_passes_over_are_exact_in_compiled_code_too(mode):
    x = noise(6, 9, 13, 3) / 7
    layer = kgs.layers.RandomRotation(0.1, fill_mode=mode, fill_value=3.3, p=0)
    np.testing.assert_array_equal(compiled(layer)(x), x)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the others have one way")
def test_the_warp_that_tensorflow_would_compile_for_a_gpu_equals_scipy_too(monkeypatch):
    monkeypatch.setattr(native, "pair_reader", lambda pixels: None)
    x = noise(6, 9, 13, 3)
    layer = kgs.layers.RandomTranslation((0.3, 0.3), (-0.1, -0.1))
    expected = [scipy_warp(image, [[1, 0, 1.3], [0, 1, -2.7], [0, 0, 1]]) for image in x]
    np.testing.assert_allclose(compiled(layer)(x), expected, rtol=0, atol=BOUND)
