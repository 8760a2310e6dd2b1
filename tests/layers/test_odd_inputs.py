"""Fills that are not ordinary numbers, wide integers, empty batches and ragged boxes."""

import json

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops import histograms
from tests.layers import helpers
from tests.layers.helpers import (
    CROPS,
    make,
    noise,
    numpy,
    once_but,
    scipy_warp,
    with_targets,
)

FILLS = [np.nan, -np.inf, -1e9]


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("fill", once_but(FILLS, np.nan))
def test_a_warp_fills_as_scipy(fill, interpolation):
    images, shift = noise(), (2.25 / helpers.HEIGHT,) * 2
    options = {"fill_mode": "constant", "fill_value": fill, "interpolation": interpolation}
    layer = kgs.layers.RandomTranslation(shift, (0.3, 0.3), **options)
    matrix, order = [[1, 0, -3.6], [0, 1, -2.25], [0, 0, 1]], int(interpolation == "bilinear")
    expected = np.stack([scipy_warp(x, matrix, "constant", fill, order) for x in images])
    assert np.isfinite(expected[:, 4:, 5:]).all() and (expected[:, 4:, 5:] >= 0).all()
    for result in (numpy(layer(images)), helpers.compiled(layer)(images)):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=0.02)


@pytest.mark.once
def test_nan_fills_float_masks_merges_and_saves():
    def members():
        options = {"fill_mode": "constant", "fill_value": np.nan, "mask_fill_value": np.nan}
        return [kgs.layers.RandomTranslation(0, (f, f), **options) for f in (0.25, -0.25)]

    data = {"images": noise(), "segmentation_masks": noise()[..., 0]}
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(members()[0])))
    masks = numpy(keras.saving.deserialize_keras_object(config)(data))["segmentation_masks"]
    assert np.isnan(masks[:, :, :3]).all() and not np.isnan(masks[:, :, 3:]).any()
    # Only one resample brings back what the first shift pushed out.
    np.testing.assert_allclose(numpy(kgs.layers.Pipeline(members())(noise())), noise(), atol=0.02)
    with pytest.raises(ValueError, match="uint8 masks can hold"):
        members()[0]({**data, "segmentation_masks": noise()[..., 0].astype("uint8")})
    with pytest.raises(ValueError, match="uint8 has no NaN"):
        make("RandomZoom", fill_value=np.nan, dtype="uint8")


@pytest.mark.parametrize("fill", once_but(FILLS, np.nan))
def test_the_filters_fill_as_scipy(fill):
    images, options = noise(2, 10, 12, 3), {"mode": "constant", "cval": fill}
    kernel = np.array([[0, 0, 0], [0, 2, -1], [0, 1, 0]], float)
    result = numpy(kgs.layers.Filter2D(kernel, "constant", fill_value=fill)(images))
    expected = ndimage.correlate(images.astype(float), kernel[None, :, :, None], **options)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=500 if fill == -1e9 else 0)
    np.testing.assert_allclose(result[:, :-1, :-1], expected[:, :-1, :-1], atol=1e-3)

    sigmas = np.array([0.3, 0.8])
    result = numpy(kgs.ops.gaussian_blur(images, sigmas, None, "constant", fill_value=fill))
    for image, sigma, found in zip(images.astype(float), sigmas, result, strict=True):
        expected = ndimage.gaussian_filter(image, (sigma, sigma, 0), **options)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-3)


@pytest.mark.once
def test_erasing_with_nan():
    marked, black = (
        numpy(make("RandomErasing", fill_value=v)(noise() / 2 + 1)) for v in (np.nan, 0)
    )
    np.testing.assert_array_equal(marked, np.where(black == 0, np.nan, black))


@pytest.mark.once
def test_rand_augment_takes_a_fill():
    data = {"images": np.full((16, 10, 12, 3), 9.0), "segmentation_masks": np.ones((16, 10, 12))}
    options = {"fill_mode": "constant", "fill_value": -7, "mask_fill_value": 5}
    layer = make("RandAugment", interpolation="nearest", **options)
    result = numpy(kgs.layers.RandAugment.from_config(layer.get_config())(data))
    outside = result["segmentation_masks"] == 5
    assert outside.any()
    np.testing.assert_array_equal(result["images"][..., 0] == -7, outside)


def test_equalizing_leaves_nan_out_of_the_histogram():
    image = np.float32([np.nan, 10, 20, np.nan, 30, 40]).reshape(1, 2, 3, 1)
    for result in helpers.both_ways(lambda x: histograms.equalize(x, value_range=(0, 255)), image):
        np.testing.assert_array_equal(result.ravel(), [np.nan, 0, 85, np.nan, 170, 255])


@pytest.mark.once
def test_grayscale_leaves_one_channel_alone():
    images = noise()[..., :1]
    np.testing.assert_array_equal(numpy(make("RandomGrayscale", factor=1)(images)), images)


@pytest.mark.parametrize("name", once_but(helpers.VARIANTS, "GaussianBlur", "RandomBrightness"))
def test_an_empty_batch_stays_empty(name):
    layer, data = helpers.VARIANTS[name]()
    result = numpy(layer(keras.tree.map_structure(lambda x: x[:0], data), training=True))
    size = (6, 8) if name in (*CROPS, "Pipeline", "detection") else data["images"].shape[1:-1]
    others = {"letterbox": (6, 4), "clips": (2, 6, 8), "volumes": (3, 6, 8)}
    size = others.get("volumes" if name in ("RandomCrop3D", "foreground") else name, size)
    assert result["images"].shape == (0, *size, data["images"].shape[-1])
    assert {len(leaf) for leaf in keras.tree.flatten(result)} == {0}


@pytest.mark.skipif(helpers.BACKEND != "tensorflow", reason="traces with an unknown batch size")
@pytest.mark.parametrize(
    "name", ["GaussianBlur", "Filter2D", "RandomGaussianBlur", "RandomRotation", "RandomCrop"]
)
def test_a_graph_for_any_batch_size_takes_an_empty_one(name):
    """These have another way on a CPU. tests/layers/compiled has every layer's way on a GPU."""
    import tensorflow as tf

    layer, spec = make(name), tf.TensorSpec((None, 10, 12, 3))
    graph = tf.function(lambda x: layer(x), input_signature=[spec], autograph=False)
    assert graph(noise()[:0]).shape == (0, *((6, 8) if name in CROPS else (10, 12)), 3)


def test_an_empty_batch_has_no_sigmas():
    assert tuple(kgs.ops.gaussian_blur(noise()[:0], np.zeros(0)).shape) == (0, 10, 12, 3)


def test_a_batch_with_no_boxes():
    data = with_targets("", noise())
    data["bounding_boxes"] = {k: v[:, :0] for k, v in data["bounding_boxes"].items()}
    result = make("RandomRotation", p=0.5, bounding_box_format="xyxy")(data)
    assert tuple(result["bounding_boxes"]["boxes"].shape) == (16, 0, 4)


BOXES, LABELS = [[[1, 2, 5, 6], [0, 0, 3.5, 3]], [], [[2, 2, 4, 8]]], [[3, 4], [], [5]]


def shifted(boxes, labels, images, wrap=lambda layer: layer):
    layer = kgs.layers.RandomTranslation(0, (0.25, 0.25), bounding_box_format="xyxy")
    data = {"images": images, "bounding_boxes": {"boxes": boxes, "labels": labels}}
    return numpy(wrap(layer)(data)["bounding_boxes"])


@pytest.mark.once
@pytest.mark.parametrize("form", ["lists", "arrays", "lists in a pipeline", "arrays in a pipeline"])
def test_ragged_boxes_are_padded(form):
    rows = [x if "lists" in form else [np.array(row) for row in x] for x in (BOXES, LABELS)]
    wrap = (lambda layer: kgs.layers.Pipeline([layer])) if "pipeline" in form else lambda x: x
    result = shifted(*rows, noise()[:3], wrap)
    none = [0, 0, 0, 0]
    expected = [[[4, 2, 8, 6], [3, 0, 6.5, 3]], [none, none], [[5, 2, 7, 8], none]]
    np.testing.assert_allclose(result["boxes"], expected, atol=1e-4)
    assert result["labels"].tolist() == [[3, 4], [-1, -1], [5, -1]]
    assert result["labels"].dtype.kind == "i"


@pytest.mark.once
def test_lists_for_one_image_for_none_and_that_do_not_fit():
    one = shifted(BOXES[0], LABELS[0], noise()[0])
    np.testing.assert_allclose(one["boxes"], [[4, 2, 8, 6], [3, 0, 6.5, 3]], atol=1e-4)
    assert shifted([[], []], [[], []], noise()[:2])["boxes"].shape == (2, 0, 4)
    with pytest.raises(ValueError, match="Each box needs a label"):
        shifted(BOXES, [[3], [], [4, 5]], noise()[:3])
    with pytest.raises(ValueError, match="as many for each box"):
        shifted([[[1, 2, 3, 4], [1, 2]]], [[3, 4]], noise()[:1])
