"""What a layer does when an argument is left out, or its input is not what the argument says."""

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from tests.layers.helpers import (
    EVERY,
    SCIPY_MODES,
    compiled,
    make,
    noise,
    numpy,
    once_but,
    with_targets,
)

layers = kgs.layers
ROW = np.arange(1, 6, dtype="float32").reshape(1, 1, 5, 1)
BOX = {"boxes": np.float32([[[0, 0, 1, 1]]]), "labels": np.int32([[0]])}
REFLECTED = [2, 1, 1, 2, 3]


def shift(**options):
    return layers.RandomTranslation(0, (0.4, 0.4), bounding_box_format="xyxy", **options)


def row_from(layer, **targets):
    return numpy(layer({"images": ROW, **targets}))["images"].ravel().round(3).tolist()


@pytest.mark.parametrize(
    ("options", "targets", "expected"),
    [
        ({}, {"bounding_boxes": BOX}, [0, 0, 1, 2, 3]),
        ({}, {"keypoints": np.float32([[[0.5, 0.5]]])}, [0, 0, 1, 2, 3]),
        ({"fill_value": 114}, {}, [114, 114, 1, 2, 3]),
        ({}, {"segmentation_masks": ROW}, REFLECTED),
        ({"fill_mode": "reflect", "fill_value": 114}, {"bounding_boxes": BOX}, REFLECTED),
    ],
)
def test_the_fill_is_constant_beside_coordinates_or_a_fill_value(options, targets, expected):
    merged = layers.Pipeline([layers.RandomZoom(0.0, **options), shift(**options)])
    for layer in (shift(**options), merged, layers.RandomChoice([shift(**options)])):
        assert row_from(layer, **targets) == expected


class Shift(layers.GeometricLayer):
    def __init__(self, pixels):
        super().__init__(bounding_box_format="xyxy")
        self.pixels = pixels

    def matrix(self, draws, height, width):
        return [[1, 0, -self.pixels], [0, 1, 0], [0, 0, 1]]


@pytest.mark.once
def test_an_own_layer_keeps_the_fill_of_the_release_that_saved_it():
    for layer, expected in (
        (Shift(2), [0, 0, 1, 2, 3]),
        (Shift.from_config({"pixels": 2}), REFLECTED),
    ):
        for each in (layer, Shift.from_config(layer.get_config())):
            assert row_from(each, bounding_boxes=BOX) == expected


@pytest.mark.once
def test_a_filter_fills_with_a_fill_value_that_is_given():
    expected = ndimage.gaussian_filter(noise(), (0, 1, 1, 0), mode="constant", cval=114)
    for result in (
        layers.GaussianBlur(1, fill_value=114)(noise()),
        kgs.ops.gaussian_blur(noise(), 1, fill_value=114),
    ):
        np.testing.assert_allclose(numpy(result), expected, atol=1e-3)


@pytest.mark.once
@pytest.mark.parametrize(("sigma", "radius"), [(3, 12), (1, 1)])
def test_a_random_blur_has_as_many_taps_as_its_sigma_needs(sigma, radius):
    result = layers.RandomGaussianBlur((1, 1), sigma=(sigma, sigma))(noise())
    expected = ndimage.gaussian_filter(noise(), sigma, radius=radius, axes=(1, 2))
    np.testing.assert_allclose(numpy(result), expected, atol=1e-3)


@pytest.mark.parametrize("mode", once_but(SCIPY_MODES, "reflect", "constant"))
def test_a_sigma_far_beyond_the_image_is_folded_onto_it(mode):
    options = {"mode": SCIPY_MODES[mode], "cval": 9}
    for layer, x, sigma in (
        (layers.GaussianBlur((500, 3), fill_mode=mode, fill_value=9), noise(2, 8, 8, 1), (500, 3)),
        (
            layers.GaussianBlur3D((150, 2, 2), fill_mode=mode, fill_value=9),
            noise(2, 4, 1, 4, 1),
            (150, 2, 2),
        ),
    ):
        expected = ndimage.gaussian_filter(x.astype(float), (0, *sigma, 0), **options)
        np.testing.assert_allclose(compiled(layer)(x), expected, atol=1e-3)


@pytest.mark.parametrize(
    "x", [(noise() + 2900).astype("uint16"), noise() / 64 - 2], ids=["wide", "standardised"]
)
def test_contrast_does_not_clip_what_arrives_outside_the_range(x):
    model = keras.Sequential([keras.Input(x.shape[1:]), layers.RandomContrast(0.1, seed=0)])
    result, outside = numpy(model(x, training=True)), (x < 0) | (x > 255)
    distance = np.abs(x - x.mean(axis=(1, 2), keepdims=True))
    assert (np.abs(result - x) <= 0.1 * distance + 1e-2)[outside].all()
    assert (result[~outside] >= 0).all()


@pytest.mark.once
@pytest.mark.parametrize("name", sorted(EVERY.keys() - {"AutoContrast", "RandomErasing"}))
def test_no_layer_clips_what_arrives_outside_the_range(name):
    result = numpy(make(name)(noise() + 3000))
    if name in ("TrivialAugment", "AugMix"):  # which may darken, or blend with a negative
        assert np.median(np.abs(result).max(axis=(1, 2, 3))) > 2000 and not (result == 255).any()
    else:
        assert np.abs(result).max(axis=(1, 2, 3)).min() > 2000


def test_white_that_was_rounded_up_is_still_clipped():
    result = layers.RandomBrightness((0.2, 0.2))(np.float32([255.0001, 256]).reshape(1, 2, 1))
    np.testing.assert_allclose(numpy(result).ravel(), [255, 307])


@pytest.mark.once
@pytest.mark.parametrize("first", [keras.layers.Rescaling(1 / 255), keras.layers.Normalization()])
def test_the_default_range_is_refused_after_rescaling(first):
    layers.Pipeline([layers.RandomBrightness(0.2), first, layers.RandomHue(0.1, (0, 1))])(noise())
    pipeline = layers.Pipeline([first, layers.RandomChoice([layers.RandomBrightness(0.2)])])
    for each in (pipeline, layers.Pipeline.from_config(pipeline.get_config())):
        each(noise(), training=False)
        with pytest.raises(ValueError, match="give it the `value_range`"):
            each(noise())


@pytest.mark.once
def test_layers_whose_being_always_on_defeats_a_coin_or_a_choice_are_refused():
    clahe = make("ContrastLimitedAdaptiveHistogramEqualization")
    for members in ([clahe], [make("RandomFlip"), layers.Pipeline([clahe])]):
        with pytest.raises(ValueError, match=r"always on.*RandomChoice\(\[layer\], p="):
            layers.Pipeline(members, p=0.2)(noise())
    branch = layers.Pipeline([make("RandomFlip"), keras.layers.Rescaling(1 / 255)])
    with pytest.raises(ValueError, match="Put that layer after the choice"):
        layers.RandomChoice([branch, make("RandomHue")])(noise())


def test_two_layers_of_one_class_and_seed_are_independent_and_the_first_keeps_its_draws():
    def flip(mode):
        return layers.RandomFlip(mode, seed=42)

    x = np.tile(np.arange(4, dtype="float32").reshape(2, 2, 1), (64, 1, 1, 1))
    pipeline = layers.Pipeline([flip("horizontal"), layers.Pipeline([flip("vertical")])])
    twin = layers.Pipeline.from_config(pipeline.get_config())
    corners = numpy(pipeline(x))[:, 0, 0, 0]
    assert set(corners) == {0, 1, 2, 3}
    np.testing.assert_array_equal(corners % 2, numpy(flip("horizontal")(x))[:, 0, 0, 0])
    np.testing.assert_array_equal(corners, numpy(twin(x))[:, 0, 0, 0])


@pytest.mark.parametrize(
    "name",
    once_but(
        ["AutoContrast", "Equalization", "RandomContrast", "RandomColorJitter"],
        "AutoContrast",
        "RandomContrast",
    ),
)
def test_means_and_histograms_are_those_of_the_whole_volume(name):
    x = noise(2, 4, 5, 6, 3) // 8 + np.float32([10, 10, 211, 210])[:, None, None, None]
    result = numpy(make(name)(x))
    np.testing.assert_allclose(
        result.reshape(2, 20, 6, 3), numpy(make(name)(x.reshape(2, 20, 6, 3))), atol=1e-2
    )
    assert result[:, :2].mean() + 100 < result[:, 2:].mean()


@pytest.mark.once
def test_each_layer_of_nested_choices_is_planned_a_few_times_and_drawn_once(monkeypatch):
    calls, plan = [], layers.RandomFlip.plan_resample
    monkeypatch.setattr(layers.RandomFlip, "plan_resample", lambda *a: calls.append(0) or plan(*a))
    nest, depth = layers.RandomFlip(), 8
    for _ in range(depth):
        nest = layers.RandomChoice(
            [layers.Pipeline([nest, layers.RandomFlip()]), layers.RandomFlip()]
        )
    layers.Pipeline([nest], bounding_box_format="xyxy")(with_targets("", noise()))
    assert len(calls) <= 2 * (2 * depth + 1)
    assert {int(numpy(seed)[1]) for seed in nest.variables} == {1}
