"""Resizing, CenterCrop and antialiased crops, against Pillow and Keras."""

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gpu_sources as kgs
from tests.layers import helpers
from tests.layers.helpers import BACKEND, HEIGHT, WIDTH, make, noise, numpy, once_but

BOUND = 0.02  # the manual's, on a scale of 0 to 255
PILLOW = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="compares with TensorFlow")


def pillow(image, size, method="bilinear", box=None):
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0)]
    return np.stack([plane.resize(size[::-1], PILLOW[method], box) for plane in planes], -1)


@pytest.mark.parametrize("method", once_but(PILLOW, "lanczos3"))
def test_antialiasing_is_that_of_pillow(method):
    # It shrinks down and enlarges across. Lanczos then has more taps than are unrolled.
    x, layer = noise(2, 45, 7, 3), kgs.layers.Resizing(6, 10, method, antialias=True)
    expected = [pillow(image, (6, 10), method) for image in x]
    for result in helpers.both_ways(layer, x):
        np.testing.assert_allclose(result, expected, rtol=0, atol=BOUND)


@on_tensorflow
@pytest.mark.parametrize("shape", ["stretch", "crop_to_aspect_ratio", "pad_to_aspect_ratio"])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", [*PILLOW, "lanczos5", "nearest", "area"])
def test_it_gives_what_keras_does(method, antialias, shape):
    options = {"antialias": antialias, "fill_value": 77, shape: True}
    options.pop("stretch", None)
    for size in ((5, 13), (17, 7)):
        ours, theirs = (x.Resizing(*size, method, **options) for x in (kgs.layers, keras.layers))
        # Without antialiasing, TensorFlow takes its bicubic weights from a table of 1024.
        bound = 0.5 if (method, antialias) == ("bicubic", False) else BOUND
        np.testing.assert_allclose(ours(noise()[:2]), theirs(noise()[:2]), rtol=0, atol=bound)


@on_tensorflow
@pytest.mark.parametrize("shape", ["crop_to_aspect_ratio", "pad_to_aspect_ratio"])
def test_one_graph_serves_any_size(shape):
    import tensorflow as tf

    layer = kgs.layers.Resizing(5, 4, "bicubic", antialias=True, **{shape: True})
    graph = tf.function(layer, input_signature=[tf.TensorSpec((None, None, None, 3))])
    for x in (noise(2, 31, 9, 3), noise(1, 3, 20, 3)):
        np.testing.assert_allclose(graph(x), layer(x), rtol=0, atol=BOUND)


def scene():
    """A rectangle, 4 to 10 across and 2 to 6 down, in every kind of target."""
    picture = np.zeros((2, HEIGHT, WIDTH, 1), "float32")
    picture[:, 2:6, 4:10] = 200
    return {
        "images": picture,
        "segmentation_masks": np.uint8(picture[..., 0] > 0),
        "pixel_targets": picture.repeat(2, 1).repeat(2, 2),
        "bounding_boxes": {
            "boxes": np.float32([[[4, 2, 10, 6]]] * 2),
            "labels": np.int32([[3]] * 2),
        },
        "keypoints": np.float32([[[4, 2, 2], [0.5, 6, 2]]] * 2),
    }


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "arguments", "box", "second_point"),
    [
        ("Resizing", (5, 24, "nearest"), [8, 1, 20, 3], [1, 3, 2]),
        ("Resizing", (20, 16, "nearest", True), [4, 4, 16, 12], [-3, 12, 0]),
        ("Resizing", (8, 6, "nearest", False, True), [2, 2.5, 5, 4.5], [0.25, 4.5, 2]),
        ("CenterCrop", (7, 6), [1, 1, 6, 5], [-2.5, 5, 0]),
    ],
    ids=["stretch", "crop", "letterbox", "centre"],
)
def test_every_target_follows_at_inference(name, arguments, box, second_point):
    layer = getattr(kgs.layers, name)(*arguments, bounding_box_format="xyxy")
    result = numpy(layer(scene(), training=False))
    np.testing.assert_allclose(result["bounding_boxes"]["boxes"][0, 0], box, atol=1e-4)
    np.testing.assert_allclose(result["keypoints"][0], [[*box[:2], 2], second_point], atol=1e-4)
    for key, scale in (("images", 1), ("segmentation_masks", 1), ("pixel_targets", 2)):
        rows, columns = np.nonzero(result[key][0].squeeze())
        found = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / scale
        np.testing.assert_allclose(found, box, atol=0.5 / scale)
    specs = layer(keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), scene()))
    keras.tree.map_structure(lambda a, b: np.testing.assert_equal(a.shape, b.shape), specs, result)


@pytest.mark.once
def test_a_letterbox_has_a_fill_for_each_kind_and_spreads_no_nan():
    fills = {"fill_value": 114, "mask_fill_value": 255, "pixel_target_fill_value": np.nan}
    layer = kgs.layers.Resizing(
        16, 12, pad_to_aspect_ratio=True, bounding_box_format="xyxy", **fills
    )
    result, data = numpy(layer(scene())), scene()
    for key, rows, fill in (
        ("images", 3, 114),
        ("segmentation_masks", 3, 255),
        ("pixel_targets", 6, np.nan),
    ):
        margins = [(0, 0), (rows, rows), (0, 0), (0, 0)][: data[key].ndim]
        np.testing.assert_array_equal(result[key], np.pad(data[key], margins, constant_values=fill))
    mirrored = kgs.layers.Resizing(16, 12, pad_to_aspect_ratio=True, fill_mode="reflect")(noise())
    expected = np.pad(noise(), [(0, 0), (3, 3), (0, 0), (0, 0)], "symmetric")
    np.testing.assert_array_equal(numpy(mirrored), expected)
    with pytest.raises(ValueError, match="False with `crop_to_aspect_ratio`"):
        kgs.layers.Resizing(4, 4, crop_to_aspect_ratio=True, pad_to_aspect_ratio=True)


@pytest.mark.once
def test_the_centre_is_that_of_keras():
    ours, theirs = (numpy(x.CenterCrop(7, 5)(noise())) for x in (kgs.layers, keras.layers))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.once
def test_each_antialiased_window_is_that_of_pillow_even_after_a_flip():
    x = noise(4, 30, 26, 2)
    corners = np.float32([[[0, 0], [26, 30]]] * 4)
    crop = make("RandomResizedCrop", height=5, width=7, antialias=True)
    layer = kgs.layers.Pipeline([make("RandomFlip"), crop])
    result = helpers.compiled(layer)({"images": x, "keypoints": corners})
    flipped = []
    for image, found, (first, last) in zip(x, result["images"], result["keypoints"], strict=True):
        # Where the image's corners went says which window was shown.
        start, end = ((np.array(edge) - first) / (last - first) * (26, 30) for edge in (0, (7, 5)))
        box = np.clip([*np.minimum(start, end), *np.maximum(start, end)], 0, (26, 30) * 2)
        across, down = np.where(start < end, 1, -1)
        expected = pillow(image, (5, 7), box=tuple(box))[::down, ::across]
        np.testing.assert_allclose(found, expected, rtol=0, atol=BOUND)
        flipped.append(across < 0 or down < 0)
    assert any(flipped)
    expected = [pillow(image, (5, 7), box=(0, 15 - 65 / 7, 26, 15 + 65 / 7)) for image in x]
    np.testing.assert_allclose(numpy(crop(x, training=False)), expected, rtol=0, atol=BOUND)


@pytest.mark.once
def test_a_turn_before_an_antialiased_crop_is_not_merged_with_it():
    def members():
        return [make("RandomRotation"), make("RandomResizedCrop", antialias=True)]

    turn, crop = members()
    result = kgs.layers.Pipeline(members())(noise())
    np.testing.assert_array_equal(numpy(result), numpy(crop(turn(noise()))))
