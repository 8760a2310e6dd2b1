"""With a range pinned to one value, each layer equals its namesake, but for listed differences."""

import colorsys
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy import ndimage, stats

import keras_gpu_sources as kgs
from tests.layers.helpers import ALWAYS, HEIGHT, WIDTH, copies, noise, numpy

pytestmark = pytest.mark.once

# Keras's "reflect" is "mirror" on torch, and its "constant" is not SciPy's on every backend.
EDGE = {"fill_mode": "nearest"}
UNIT = {"value_range": (0, 1)}
EVERYWHERE, INSIDE = np.s_[:, :, :], np.s_[:, 2:-2, 2:-2]
PINNED = [
    ("RandomGaussianBlur", {"factor": ALWAYS, "kernel_size": (3, 5), "sigma": (0.8, 0.8)}, INSIDE),
    ("RandomSharpness", {"factor": (0.9, 0.9)}, INSIDE),
    ("RandomFlip", {"mode": "horizontal"}, EVERYWHERE),
    ("RandomFlip", {"mode": "vertical"}, EVERYWHERE),
    ("RandomRotation", {"factor": (0.07, 0.07), **EDGE}, EVERYWHERE),
    ("RandomRotation", {"factor": (-0.2, -0.2), "interpolation": "nearest", **EDGE}, EVERYWHERE),
    ("RandomZoom", {"height_factor": (0.3, 0.3), "width_factor": (-0.2, -0.2), **EDGE}, EVERYWHERE),
    ("RandomZoom", {"height_factor": (-0.3, -0.3), **EDGE}, EVERYWHERE),
    (
        "RandomTranslation",
        {"height_factor": (0.13, 0.13), "width_factor": (-0.2, -0.2), **EDGE},
        EVERYWHERE,
    ),
    ("RandomShear", {"x_factor": (0.2, 0.2), "y_factor": (0.1, 0.1), **EDGE}, EVERYWHERE),
    ("RandomBrightness", {"factor": (-0.2, -0.2)}, EVERYWHERE),
    ("RandomSaturation", {"factor": (0.3, 0.3)}, EVERYWHERE),
    ("RandomSaturation", {"factor": (0.7, 0.7), **UNIT}, EVERYWHERE),
    ("RandomHue", {"factor": (0.3, 0.3)}, EVERYWHERE),
    (
        "RandomColorJitter",
        {
            "brightness_factor": (0.1, 0.1),
            "saturation_factor": (0.6, 0.6),
            "hue_factor": (0.2, 0.2),
            **UNIT,
        },
        EVERYWHERE,
    ),
    ("RandomGrayscale", {"factor": 1.0}, EVERYWHERE),
    ("RandomInvert", {"factor": ALWAYS}, EVERYWHERE),
    ("RandomPosterization", {"factor": (3, 3)}, EVERYWHERE),
    ("Solarization", {}, EVERYWHERE),
    ("RandomErasing", {"factor": ALWAYS, "scale": ALWAYS, "fill_value": 2}, EVERYWHERE),
]


@pytest.mark.parametrize(("name", "options", "region"), PINNED, ids=[case[0] for case in PINNED])
def test_pinned_results_equal_those_of_keras(name, options, region):
    top = options.get("value_range", (0, 255))[1]
    # A flip, a shear and a hue still toss a coin. Each side must show all of the other's results.
    x = copies() * (top / 255)
    theirs, ours = (
        numpy(getattr(library, name)(**options, seed=1)(x, training=True))[region]
        for library in (keras.layers, kgs.layers)
    )
    errors = np.abs(theirs[:, None] - ours[None]).max(axis=(2, 3, 4)) * (255 / top)
    assert max(errors.min(axis=0).max(), errors.min(axis=1).max()) < 0.02


# These four cannot be pinned to anything but the identity.


def test_a_crop_takes_the_windows_that_keras_takes():
    def windows(library, calls):
        layer = library.RandomCrop(HEIGHT - 1, WIDTH - 1, seed=1)
        return {x.tobytes() for _ in range(calls) for x in numpy(layer(copies(), training=True))}

    theirs = windows(keras.layers, 24)  # which draws one for the batch
    assert len(theirs) == 4 and windows(kgs.layers, 2) == theirs


def test_a_contrast_is_that_of_keras_for_the_gain_that_was_drawn():
    x = keras.ops.convert_to_tensor(noise())
    narrow = np.tile(np.float32([[[100], [102]]]), (16, 1, 1, 1))
    gains = np.diff(numpy(kgs.layers.RandomContrast(0.8, seed=1)(narrow)), axis=2) / 2
    assert gains.min() < 0.6 and gains.max() > 1.4
    drawn = {"contrast_factor": keras.ops.convert_to_tensor(gains)}
    theirs = keras.layers.RandomContrast(0.8).transform_images(x, drawn, training=True)
    ours = kgs.layers.RandomContrast(0.8, seed=1)(x)
    np.testing.assert_allclose(numpy(ours), numpy(theirs), rtol=0, atol=0.02)


def test_a_perspective_is_that_of_keras_for_the_corners_that_were_drawn():
    corners = np.tile(np.float32([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]]), (16, 1, 1))
    layer = kgs.layers.RandomPerspective(ALWAYS, 0.4, seed=1)
    ours = numpy(layer({"images": noise(), "keypoints": corners}))
    # Keras puts the first pixel's centre at 0.
    theirs = keras.ops.image.perspective_transform(noise(), corners - 0.5, ours["keypoints"] - 0.5)
    assert np.abs(ours["images"] - noise())[INSIDE].mean() > 20
    np.testing.assert_allclose(ours["images"][INSIDE], numpy(theirs)[INSIDE], rtol=0, atol=0.02)


def test_an_elastic_transform_moves_pixels_as_far_as_that_of_keras_and_reads_them_as_scipy():
    size, inner = 60, np.s_[:, 10:-10, 10:-10]
    ramp = np.tile(np.float32(np.stack(np.indices((size, size)), -1)), (64, 1, 1, 1))
    x = np.concatenate([ramp, noise(64, size, size, 1)], axis=-1)
    theirs, ours = (
        numpy(library.RandomElasticTransform(ALWAYS, ALWAYS, seed=1)(x, training=True))[inner]
        for library in (keras.layers, kgs.layers)
    )
    moved = [(result[..., :2] - ramp[inner]).std() for result in (theirs, ours)]
    assert moved[0] > 1 and moved[1] == pytest.approx(moved[0], rel=0.1)
    for image, result in zip(x, ours, strict=True):
        expected = ndimage.map_coordinates(image[..., 2], result[..., :2].T, order=1).T
        np.testing.assert_allclose(result[..., 2], expected, rtol=0, atol=0.02)


def test_the_page_of_differences_names_every_namesake():
    page = (Path(__file__).parents[2] / "docs" / "differences-from-keras.md").read_text()
    assert [
        n for n in kgs.layers.__all__ if hasattr(keras.layers, n) and f"`{n}`" not in page
    ] == []


# Where Keras is not the reference, these are.


def test_random_blur_is_scipy_with_one_sigma_for_both_axes_and_never_clips():
    x = noise() * 2 - 200
    result = numpy(kgs.layers.RandomGaussianBlur(ALWAYS, 9, (1.7, 1.7))(x))
    expected = ndimage.gaussian_filter(x.astype(float), 1.7, radius=4, axes=(1, 2))
    np.testing.assert_allclose(result, expected, atol=1e-3)
    np.testing.assert_array_equal(numpy(kgs.layers.RandomGaussianBlur(0.0)(x)), x)


def test_fixed_filters_are_scipy_at_inference_too():
    x, kernel = noise(), np.array([[1, -2, 0.5]])
    blurred = kgs.layers.GaussianBlur((0.7, 1.5), fill_mode="mirror")(x, training=False)
    expected = ndimage.gaussian_filter(x.astype(float), (0.7, 1.5), mode="mirror", axes=(1, 2))
    np.testing.assert_allclose(numpy(blurred), expected, atol=1e-3)
    filtered = kgs.layers.Filter2D(kernel, "wrap")(x, training=False)
    expected = ndimage.correlate(x, kernel[None, :, :, None], mode="grid-wrap")
    np.testing.assert_allclose(numpy(filtered), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["RandomGaussianBlur", "RandomSharpness"])
def test_white_stays_white_in_the_corners(name):
    result = getattr(kgs.layers, name)((0, 0.2) if "Sharp" in name else ALWAYS)(noise() * 0 + 255)
    np.testing.assert_allclose(numpy(result), 255, atol=1e-3)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_saturation_and_hue_are_those_of_hsv_in_any_value_range(low, high):
    unit = noise() / 255
    x, limits = low + unit * (high - low), (low, high)

    def by_hsv(turn, gain):
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in unit.reshape(-1, 3).tolist()]
        rgb = [colorsys.hsv_to_rgb((h + turn) % 1, min(s * gain, 1), v) for h, s, v in hsv]
        return low + np.reshape(rgb, x.shape) * (high - low)

    result = numpy(kgs.layers.RandomSaturation((0.7, 0.7), limits)(x))
    np.testing.assert_allclose(result, by_hsv(0, 7 / 3), atol=1e-5 * (high - low))
    result = numpy(kgs.layers.RandomHue((0.5, 0.5), limits)(x))
    errors = [np.abs(result - by_hsv(turn, 1)).max(axis=(1, 2, 3)) for turn in (0.25, -0.25)]
    assert np.min(errors, axis=0).max() < 1e-5 * (high - low)


@pytest.mark.parametrize(("factor", "limits"), [(0.4, (0.6, 1.4)), ((0.5, 0.1), (0.5, 1.1))])
def test_contrast_scales_about_each_channel_mean_by_the_documented_range(factor, limits):
    x = np.tile(np.float32([[[90, 40], [110, 80]]]), (2000, 1, 1, 1))
    result = numpy(kgs.layers.RandomContrast(factor, seed=0)(x))
    gains = (result - [100, 60]) / (x - [100, 60])
    np.testing.assert_allclose(gains, gains[:, :1, :1, :1] + 0 * gains, atol=1e-4)
    assert (
        stats.kstest(gains[:, 0, 0, 0], "uniform", (limits[0], limits[1] - limits[0])).pvalue > 1e-3
    )


def test_solarization_and_inversion_scale_with_the_value_range():
    x = noise() / 127.5 - 1
    brighter = np.minimum(x + 0.2, 1)
    result = kgs.layers.Solarization((0.1, 0.1), (0.75, 0.75), (-1, 1))(x)
    np.testing.assert_allclose(
        numpy(result), np.where(brighter < 0.5, brighter, -brighter), atol=1e-6
    )
    np.testing.assert_allclose(numpy(kgs.layers.RandomInvert(ALWAYS, (-1, 1))(x)), -x, atol=1e-6)


def test_posterization_keeps_the_bits_asked_for_including_the_top_of_a_range():
    levels = noise().astype("uint8")
    result = kgs.layers.RandomPosterization(8, (0, 1))(levels / np.float32(255))
    np.testing.assert_allclose(numpy(result) * 255, levels, atol=1e-3)
    result = numpy(kgs.layers.RandomPosterization((2, 3), seed=0)(levels))
    masks = [
        [m for m in (0xC0, 0xE0) if np.array_equal(r, x & m)]
        for r, x in zip(result, levels, strict=True)
    ]
    assert {tuple(found) for found in masks} == {(0xC0,), (0xE0,)}


def test_erasing_covers_one_rectangle_of_the_asked_area_with_the_fill():
    layer = kgs.layers.RandomErasing(ALWAYS, (0.25, 0.25), (1, 2, 300), seed=0)
    for image in numpy(layer(noise() * 0 + 9)):
        rows, columns = np.nonzero(image[..., 0] != 9)
        assert (np.ptp(rows) + 1, np.ptp(columns) + 1, len(rows)) == (5, 6, 30)
        np.testing.assert_array_equal(image[rows, columns], [[1, 2, 255]] * 30)


@pytest.mark.parametrize(("factor", "p", "chance"), [(1.0, 1.0, 0.5), ((0.2, 0.6), 0.5, 0.2)])
def test_factor_is_a_chance_that_multiplies_with_p(factor, p, chance):
    result = numpy(kgs.layers.RandomInvert(factor, p=p, seed=0)(np.zeros((2000, 1, 2, 2))))
    assert stats.binomtest(int((result[:, 0, 0, 0] > 0).sum()), 2000, chance).pvalue > 1e-3
