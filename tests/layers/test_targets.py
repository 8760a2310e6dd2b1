"""Targets follow the image: each test draws an object and finds it again after the transform."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.boxes import FORMATS
from tests.layers import helpers
from tests.layers.helpers import (
    BACKEND,
    CROPS,
    FIXED,
    GEOMETRIC,
    PIXEL,
    make,
    noise,
    numpy,
    once_but,
    with_targets,
)

MOVING = [*GEOMETRIC, "Pipeline"]
SIZE = (64, 96)


def mover(name, **options):
    """With a constant fill, since the others show copies of an object that have no box."""
    if name == "Pipeline":
        names = ["RandomFlip", "RandomRotation", "RandomShear", "RandomPerspective", "RandomCrop"]
        return kgs.layers.Pipeline([mover(member, **options) for member in names])
    if name in CROPS:
        return make(name, height=40, width=56, **options)
    return make(name, **options, **({} if name == "RandomFlip" else {"fill_mode": "constant"}))


def scene():
    """Three rectangles, one in each channel, with their boxes and a row of padding."""
    boxes = np.float32([[30, 20, 62, 44], [0, 2, 14, 16], [70, 40, 96, 64], [5, 6, 7, 8]])
    images = np.zeros((16, *SIZE, 3), "float32")
    for channel, (left, top, right, bottom) in enumerate(boxes[:3].astype(int)):
        images[:, top:bottom, left:right, channel] = 1
    labels = np.tile(np.int32([0, 1, 2, -1]), (16, 1))
    return {
        "images": images,
        "bounding_boxes": {"boxes": np.tile(boxes, (16, 1, 1)), "labels": labels},
    }


def assert_boxes_fit(result):
    """Each box holds its object, and is tight to within a pixel."""
    found = result["bounding_boxes"]
    for image, boxes, labels in zip(result["images"], found["boxes"], found["labels"], strict=True):
        assert (labels[3], boxes[3].tolist()) == (-1, [5, 6, 7, 8])
        for channel, (box, label) in enumerate(zip(boxes[:3], labels, strict=False)):
            solid, touched = (extent(image[..., channel] > level) for level in (0.6, 0.001))
            if label == -1:
                assert solid is None and not box.any()
                continue
            assert label == channel and box.min() >= 0 and (box[2:] <= image.shape[1::-1]).all()
            if solid is not None:
                assert ((solid - box) * [1, 1, -1, -1] > -1).all()
            if min(box[2:] - box[:2]) > 4:  # a thin sliver can pass between the pixel centres
                assert ((box - touched) * [1, 1, -1, -1] > -1).all()


def extent(pixels):
    rows, columns = np.nonzero(pixels)
    return (
        np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        if len(rows)
        else None
    )


@pytest.mark.once
@pytest.mark.parametrize("name", MOVING)
def test_boxes_fit_the_moved_objects(name):
    result = numpy(mover(name, bounding_box_format="xyxy")(scene()))
    assert_boxes_fit(result)
    assert helpers.distinct(result["bounding_boxes"]["boxes"]) >= 4
    if name in ("RandomRotation", "RandomCrop"):
        assert (result["bounding_boxes"]["labels"][:, :3] == -1).any()


@pytest.mark.once
def test_a_box_larger_than_the_view_fills_it():
    data = scene()
    layer = kgs.layers.Pipeline(
        [mover("RandomRotation"), kgs.layers.RandomZoom((-0.9, -0.9), fill_mode="constant")],
        bounding_box_format="xyxy",
    )
    np.testing.assert_array_equal(
        numpy(layer(data))["bounding_boxes"]["boxes"][:, 0], [[0, 0, 96, 64]] * 16
    )


@pytest.mark.once
@pytest.mark.parametrize("name", [*MOVING, "RandAugment"])
def test_masks_and_keypoints_land_where_their_pixels_do(name):
    y, x = np.indices(SIZE)
    ramp = np.tile(np.stack([x + 0.5, y + 0.5, x * 0 + 1], -1).astype("float32"), (16, 1, 1, 1))
    ids = np.tile(1 + y * 96 + x, (16, 1, 1)).astype("int32")
    points = (noise(16, 20, 2) / 255 * [80, 48] + 8).astype("float32")
    data = {"images": ramp, "segmentation_masks": ids, "keypoints": points}
    result = numpy((make(name, factor=(0.1, 0.3)) if name == "RandAugment" else mover(name))(data))

    checked = 0
    for image, mask, moved, start in zip(*(result[key] for key in data), points, strict=True):
        if name == "RandAugment" and np.array_equal(mask, ids[0]):  # it changed the colours instead
            np.testing.assert_allclose(moved, start, atol=1e-4)
            continue
        inside = image[..., 2] > 0.999
        shown = np.stack([(mask - 1) % 96, (mask - 1) // 96], -1) + 0.5
        assert np.abs(shown - image[..., :2])[inside].max() < 0.6
        for point, origin in zip(moved, start, strict=True):
            if (point > 1).all() and (point < np.array(mask.shape[::-1]) - 1).all():
                shift = [[1, 0, point[0] - 0.5], [0, 1, point[1] - 0.5], [0, 0, 1]]
                read = helpers.scipy_warp(image, shift, size=(1, 1))[0, 0, :2]
                assert np.abs(read - origin).max() < 0.2
                checked += 1
    assert checked > 30


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "bool", "float32"])
@pytest.mark.parametrize("channels", [(), (2,)])
def test_masks_keep_their_dtype_and_shape_and_gain_no_class(dtype, channels):
    mask = keras.ops.convert_to_tensor((noise(16, 10, 12, *channels) > 99).astype(dtype))
    mask = (
        mask
        if dtype == "bool"
        else keras.ops.cast(keras.ops.cast(mask, "int32") * 7 + 3, mask.dtype)
    )
    if BACKEND == "torch" and dtype == "int64":
        mask = mask.long() + 2**40
    result = make("RandomRotation")({"images": noise(), "segmentation_masks": mask})[
        "segmentation_masks"
    ]
    assert (result.dtype, tuple(result.shape)) == (mask.dtype, tuple(mask.shape))
    np.testing.assert_array_equal(np.unique(np.asarray(result)), np.unique(np.asarray(mask)))


@pytest.mark.once
def test_a_constant_fill_has_its_own_value_for_masks_and_zero_for_weights():
    ones = np.ones((16, 10, 12), "uint8")
    data = {"images": noise(), "segmentation_masks": ones, "sample_weights": ones.astype("float32")}
    layer = kgs.layers.RandomTranslation(
        (0, 0), (0.5, 0.5), "constant", fill_value=127.5, mask_fill_value=255
    )
    result = numpy(layer(data))
    assert [result[key][0, 0, 0].min() for key in data] == [127.5, 255, 0]
    with pytest.raises(ValueError, match="`mask_fill_value` must be a value that uint8"):
        make("RandomZoom", fill_mode="constant", mask_fill_value=-1)(data)


@pytest.mark.once
@pytest.mark.parametrize("box_format", FORMATS)
def test_every_box_format_of_keras(box_format):
    def convert(boxes, height, width):
        return numpy(
            keras.utils.bounding_boxes.convert_format(boxes, "xyxy", box_format, height, width)
        )

    data = with_targets("RandomCrop", noise())
    data["bounding_boxes"]["boxes"] = convert(np.tile(np.float32([1, 3, 7, 6]), (16, 2, 1)), 10, 12)
    result = numpy(make("RandomCrop", bounding_box_format=box_format)(data, training=False))
    expected = convert(np.float32([[0, 1, 5, 4]]), 6, 8)
    np.testing.assert_allclose(result["bounding_boxes"]["boxes"][0, :1], expected, atol=1e-5)
    assert result["keypoints"][0].tolist() == [[2.5, 3.5]]
    np.testing.assert_array_equal(
        result["segmentation_masks"], data["segmentation_masks"][:, 2:8, 2:10]
    )


@pytest.mark.once
def test_one_image_and_channels_first_move_targets_alike():
    data = with_targets("RandomRotation", noise())
    data["segmentation_masks"] = noise(16, 10, 12, 2)
    expected = numpy(make("RandomRotation", bounding_box_format="xyxy")(data))
    single = keras.tree.map_structure(lambda x: x[0], data)
    for key in ("images", "segmentation_masks"):
        single[key], expected[key] = (
            single[key].transpose(2, 0, 1),
            expected[key].transpose(0, 3, 1, 2),
        )
    result = make("RandomRotation", bounding_box_format="xyxy", data_format="channels_first")(
        single
    )
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b[0], atol=1e-3), numpy(result), expected
    )


@pytest.mark.once
def test_all_targets_in_a_functional_model():
    def build():
        members = [
            make(name) for name in ("RandomElasticTransform", "RandomPerspective", "RandomCrop")
        ]
        return kgs.layers.Pipeline(members, bounding_box_format="xyxy")

    data = with_targets("Pipeline", noise())
    inputs = keras.tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name), data)
    model = keras.Model(inputs, build()(inputs))
    result, expected = helpers.compiled(model)(data), numpy(build()(data))
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=0.02), result, expected
    )
    for spec, value in zip(
        keras.tree.flatten(model.output), keras.tree.flatten(result), strict=True
    ):
        assert (spec.shape[1:], spec.dtype) == (value.shape[1:], value.dtype.name)


@pytest.mark.colab
@pytest.mark.parametrize("policy", once_but(["mixed_float16", "mixed_bfloat16"], "mixed_bfloat16"))
def test_mixed_precision_rounds_neither_boxes_nor_mask_ids(policy):
    data = {
        "images": np.zeros((1, 2, 2400, 1), "float32"),
        "segmentation_masks": np.full((1, 2, 2400), 257, "float32"),
        "bounding_boxes": {"boxes": np.float32([[[301, 0, 2301, 2]]]), "labels": np.int32([[0]])},
    }
    flip = kgs.layers.RandomFlip("vertical", dtype=policy)
    result = numpy(kgs.layers.Pipeline([flip], bounding_box_format="xyxy", dtype=policy)(data))
    assert result["bounding_boxes"]["boxes"].tolist() == [[[301, 0, 2301, 2]]]
    assert (result["segmentation_masks"] == 257).all()
    data["bounding_boxes"]["boxes"] = data["bounding_boxes"]["boxes"].astype("float16")
    with pytest.raises(ValueError, match="already rounded"):
        make("RandomFlip", bounding_box_format="xyxy")(data)


@pytest.mark.once
@pytest.mark.parametrize("name", sorted({*FIXED, *PIXEL} - {*helpers.CROPS, "MaxNumBoundingBoxes"}))
def test_layers_that_move_nothing_leave_the_targets_and_the_callers_dict_alone(name):
    data = {**with_targets(name, noise()), "id": np.arange(16)}
    result = numpy(make(name)(data))
    np.testing.assert_array_equal(data["images"], noise())
    keras.tree.map_structure(
        np.testing.assert_array_equal, {**result, "images": 0}, {**data, "images": 0}
    )


def test_an_image_may_have_no_boxes_and_nan_keypoints_stay_nan():
    boxes = {"boxes": np.zeros((16, 0, 4), "float32"), "labels": np.zeros((16, 0), "int32")}
    data = {"images": noise(), "bounding_boxes": boxes, "keypoints": np.full((16, 1, 2), np.nan)}
    result = numpy(make("RandomRotation", bounding_box_format="xyxy")(data))
    assert result["bounding_boxes"]["boxes"].shape == (16, 0, 4)
    assert np.isnan(result["keypoints"]).all()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="ragged tensors are TensorFlow's")
def test_ragged_boxes_are_padded():
    import tensorflow as tf

    boxes = {
        "boxes": tf.ragged.constant([[[1.0, 2, 3, 4]], []]),
        "labels": tf.ragged.constant([[5], []]),
    }
    layer = make("RandomFlip", bounding_box_format="xyxy", p=0)
    result = numpy(layer({"images": noise(2, 8, 8, 1), "bounding_boxes": boxes}))["bounding_boxes"]
    assert (result["boxes"][0].tolist(), result["labels"].tolist()) == ([[1, 2, 3, 4]], [[5], [-1]])


BOXES = {"boxes": np.zeros((16, 2, 4), "float32"), "labels": np.zeros((16, 2), "int32")}


@pytest.mark.once
@pytest.mark.parametrize(
    ("targets", "box_format", "message"),
    [
        ({"bounding_boxes": BOXES}, None, "needs their format"),
        ({"bounding_boxes": BOXES["boxes"]}, "xyxy", "Boxes come as"),
        (
            {"bounding_boxes": {**BOXES, "labels": np.zeros((16, 3), "int32")}},
            "xyxy",
            "needs a label",
        ),
        ({"bounding_boxes": {**BOXES, "labels": np.zeros((16, 2), "uint8")}}, "xyxy", "to int32"),
        ({"keypoints": np.zeros((16, 2, 4))}, None, r"shape \(batch, \.\.\., n, 2 or 3\)"),
        ({"keypoints": np.zeros((3, 2, 2))}, None, "one entry for each"),
        ({"segmentation_masks": np.zeros((16, 5, 6))}, None, "height and width of the images"),
        ({"labels": np.zeros((16, 10, 12, 1))}, None, "labels are not moved"),
    ],
)
def test_targets_that_cannot_follow_are_refused(targets, box_format, message):
    with pytest.raises(ValueError, match=message):
        make("RandomFlip", bounding_box_format=box_format)({"images": noise(), **targets})


@pytest.mark.once
@pytest.mark.parametrize(("key", "shape"), [("keypoints", (6,)), ("outlines", (3, 2))])
def test_points_inside_the_dict_of_boxes_are_refused_unless_they_are_meant_to_stay(key, shape):
    flip, points = make("RandomFlip", bounding_box_format="xyxy"), noise(16, 1, *shape)
    boxes = {"boxes": noise(16, 1, 4), "labels": np.ones((16, 1)), "scores": noise(16, 1, 5)}
    with pytest.raises(ValueError, match=f'"{key}" would not follow.*"passthrough"'):
        flip({"images": noise(), "bounding_boxes": {**boxes, key: points}})
    result = flip({"images": noise(), "bounding_boxes": {**boxes, "passthrough": points}})
    np.testing.assert_array_equal(numpy(result)["bounding_boxes"]["passthrough"], points)
