"""Clips in 2-D layers, beyond the frame-by-frame check of the contract."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import (
    BACKEND,
    HEIGHT,
    VARIANTS,
    WIDTH,
    distinct,
    make,
    noise,
    numpy,
    with_targets,
)

MASKS = "segmentation_masks"


def clips():
    return noise(8, 2, HEIGHT, WIDTH, 3)


def assert_close(result, expected):
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=0.01), numpy(result), numpy(expected)
    )


@pytest.mark.once
def test_choices_coins_and_visibility_treat_a_clip_as_one_sample():
    def run(data):
        mix = kgs.layers.RandomChoice([make("Mosaic"), make("RandomHaze")], seed=1)
        move = kgs.layers.RandomChoice([make("RandomFlip"), make("RandomZoom")], seed=2)
        options = {"bounding_box_format": "xyxy", "p": 0.7, "min_visibility": 0.4, "seed": 3}
        return numpy(kgs.layers.Pipeline([move, make("RandomCrop"), mix], **options)(data))

    def frame(data, i):
        return {**keras.tree.map_structure(lambda x: x[:, i], data), "labels": data["labels"]}

    data = with_targets("", clips())
    result = run(data)
    for i in (0, 1):
        assert_close(frame(result, i), run(frame(data, i)))


@pytest.mark.once
def test_noise_has_one_strength_for_a_clip_and_is_new_in_each_frame():
    layer = kgs.layers.RandomGaussianNoise((0.01, 0.1), clip=False, seed=0)
    first, second = np.moveaxis(numpy(layer(0 * clips())).reshape(8, 2, -1), 1, 0)
    np.testing.assert_allclose(first.std(axis=1), second.std(axis=1), rtol=0.2)
    assert first.std(axis=1).max() > 2 * first.std(axis=1).min()
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1


@pytest.mark.once
def test_channels_come_before_the_frames():
    def run(data, data_format):
        members = [make(name, data_format=data_format) for name in ("RandomCrop", "RandomHue")]
        return numpy(kgs.layers.Pipeline(members)(data))

    def first(data):
        return {key: np.moveaxis(x, -1, 1) if x.ndim == 5 else x for key, x in data.items()}

    data = {"images": clips(), MASKS: clips()[..., 0], "pixel_targets": clips()[..., :1]}
    assert_close(run(first(data), "channels_first"), first(run(data, "channels_last")))


@pytest.mark.once
def test_labels_and_weights_for_each_frame_are_mixed_with_those_of_the_same_frame():
    values = noise(8, 2)
    images = np.broadcast_to(values[:, :, None, None, None], clips().shape)
    result = numpy(make("MixUp")({"images": images, "labels": values, "sample_weights": values}))
    for key in ("labels", "sample_weights"):
        np.testing.assert_allclose(result[key], result["images"][:, :, 0, 0, 0], atol=1e-3)


@pytest.mark.once
def test_equal_frames_stay_equal():
    members = [make(name) for name in ("RandomZoom", "Mosaic", "RandomGaussianBlur", "RandomHue")]
    data = with_targets("", clips()[:, [0, 0]])
    data[MASKS] = data[MASKS][:, [0, 0]]
    result = numpy(kgs.layers.Pipeline(members, bounding_box_format="xyxy")(data))
    assert result["keypoints"].shape == (8, 2, 4, 2)
    assert distinct(result["bounding_boxes"]["boxes"]) == 8
    del result["labels"]
    assert_close(*(keras.tree.map_structure(lambda x, i=i: x[:, i], result) for i in (0, 1)))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="traces with unknown sizes")
def test_a_graph_for_any_number_of_clips_and_frames():
    import tensorflow as tf

    (layer, data), (twin, _) = VARIANTS["clips"](), VARIANTS["clips"]()
    specs = keras.tree.map_structure(
        lambda x: tf.TensorSpec((None, None, *x.shape[2:]), x.dtype), data
    )
    graph = tf.function(lambda x: layer(x), input_signature=[specs], autograph=False)
    assert_close(graph(data), twin(data))


@pytest.mark.once
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({MASKS: np.zeros((8, HEIGHT, WIDTH))}, "must have a frame axis"),
        ({MASKS: np.zeros((8, 3, HEIGHT, WIDTH))}, "8 clips of 2 frames"),
        ({"keypoints": np.zeros((8, 2, 2))}, "must have a frame axis"),
        (
            {"bounding_boxes": {"boxes": np.zeros((8, 2, 4)), "labels": np.zeros((8, 2))}},
            "must have a frame axis",
        ),
        ({"labels": np.zeros((8, 2, HEIGHT, WIDTH, 1))}, "labels are not moved"),
    ],
)
def test_a_target_that_does_not_fit_the_frames_is_refused(entry, message):
    with pytest.raises(ValueError, match=message):
        make("RandomFlip", bounding_box_format="xyxy")({"images": clips(), **entry})
