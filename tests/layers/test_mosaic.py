"""Mosaic and MaxNumBoundingBoxes, which a detector's recipe uses together."""

import keras
import numpy as np
import pytest

from keras_gpu_sources import layers
from tests.layers import helpers
from tests.layers.helpers import BATCH, HEIGHT, WIDTH, make, noise, numpy


@pytest.mark.once
@pytest.mark.parametrize("batch", [BATCH, 2])
def test_a_mosaic_is_a_window_of_four_images_with_their_targets(batch):
    numbers, images = np.arange(batch), noise()[:batch]
    box = np.float32([1, 2, 9, 8])
    data = {
        "images": images,
        "labels": np.eye(batch, dtype="float32"),
        "segmentation_masks": np.broadcast_to(numbers[:, None, None], images.shape[:3]).astype(
            "uint8"
        ),
        "bounding_boxes": {
            "boxes": np.tile(box, (batch, 1, 1)),
            "labels": np.int32(numbers[:, None]),
        },
        "keypoints": np.float32([[[[4.5, 4.5, 2], [13, 4, 2]]]] * batch),
        "pixel_targets": np.indices(images.shape[:3], "float32").transpose(1, 2, 3, 0),
    }
    result = helpers.compiled(make("Mosaic", bounding_box_format="xyxy"))(data)
    for i in numbers:
        sources = result["segmentation_masks"][i, [0, 0, -1, -1], [0, -1, 0, -1]]
        assert sources[0] == i != sources[1] and len(set(sources)) == min(batch, 4)
        _, top, left = result["pixel_targets"][i, 0, 0].astype(int)
        square = np.vstack([np.hstack(images[sources[:2]]), np.hstack(images[sources[2:]])])
        np.testing.assert_array_equal(result["images"][i], square[top:, left:][:HEIGHT, :WIDTH])
        shares = np.bincount(result["segmentation_masks"][i].ravel(), minlength=batch)
        np.testing.assert_allclose(result["labels"][i], shares / (HEIGHT * WIDTH), atol=1e-6)

        shifts = np.array([[0, 0], [WIDTH, 0], [0, HEIGHT], [WIDTH, HEIGHT]]) - (left, top)
        boxes = np.clip(box + np.tile(shifts, 2), 0, (WIDTH, HEIGHT) * 2)
        seen = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        np.testing.assert_array_equal(result["bounding_boxes"]["boxes"][i], boxes * seen[:, None])
        assert (
            result["bounding_boxes"]["labels"][i].tolist()
            == np.where(seen, np.int32(sources), -1).tolist()
        )
        points, (first, beyond) = 4.5 + shifts, result["keypoints"][i].swapaxes(0, 1)
        inside = ((points > 0) & (points < (WIDTH, HEIGHT))).all(axis=1)
        np.testing.assert_array_equal(first, np.c_[points, 2 * inside])
        assert not beyond[:, 2].any()


@pytest.mark.once
@pytest.mark.skipif(not hasattr(keras.layers, "Mosaic"), reason="Keras has it from 3.16")
def test_a_mosaic_of_copies_is_that_of_keras():
    ours, theirs = (x.Mosaic((0.3, 0.3))(helpers.copies()) for x in (layers, keras.layers))
    np.testing.assert_array_equal(numpy(ours), numpy(theirs))


def detections():
    labels = np.int32([[-1, 5, -1, 6, 7], [1, 2, 3, 4, 0], [-1, -1, -1, 9, -1]])
    values = np.float32(labels + 100)
    boxes = {"boxes": np.stack([values] * 4, -1), "labels": labels, "scores": values}
    points = np.broadcast_to(values[..., None, None], (3, 5, 2, 3)).copy()
    return {"images": noise()[:3], "bounding_boxes": boxes, "keypoints": points}


def test_cutting_drops_padding_before_boxes_and_keeps_their_keypoints():
    layer = layers.MaxNumBoundingBoxes(3)
    labels = np.array([[5, 6, 7], [1, 2, 3], [9, -1, -1]])
    for result in helpers.both_ways(
        lambda *x: layer(keras.tree.pack_sequence_as(detections(), x)),
        *keras.tree.flatten(detections()),
    ):
        np.testing.assert_array_equal(result["bounding_boxes"]["labels"], labels)
        found = result["bounding_boxes"]["boxes"][..., 0]
        np.testing.assert_array_equal(found, np.where(labels < 0, -1, labels + 100))
        for found in (result["bounding_boxes"]["scores"], result["keypoints"][..., 1, 2]):
            np.testing.assert_array_equal(found, np.where(labels < 0, 0, labels + 100))
    specs = layer(keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape), detections()))
    keras.tree.map_structure(lambda a, b: np.testing.assert_equal(a.shape, b.shape), specs, result)


@helpers.not_on_jax
def test_padding_is_that_of_keras_even_if_the_number_is_not_known():
    def data():
        boxes = {key: detections()["bounding_boxes"][key] for key in ("boxes", "labels")}
        return {"images": noise()[:3], "bounding_boxes": boxes}

    expected = numpy(keras.layers.MaxNumBoundingBoxes(7, -2, bounding_box_format="xyxy")(data()))
    layer = layers.MaxNumBoundingBoxes(7, -2)
    results = [layer(data())]
    if helpers.BACKEND == "tensorflow":
        import tensorflow as tf

        specs = keras.tree.map_structure(
            lambda x: tf.TensorSpec((None, None, *x.shape[2:]), x.dtype), data()
        )
        results.append(tf.function(layer, input_signature=[specs])(data()))
    for result in numpy(results):
        keras.tree.map_structure(np.testing.assert_array_equal, result, expected)
