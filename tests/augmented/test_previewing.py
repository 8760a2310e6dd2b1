import itertools

import keras
import numpy as np
import pytest
from matplotlib import pyplot

import keras_gpu_sources as kgs
from tests.layers.helpers import make, noise, numpy, volumes, with_targets


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def pixels(ax, layer=0):
    return np.asarray(ax.images[layer].get_array())


def test_images_masks_boxes_and_keypoints_are_drawn_before_and_after():
    data = with_targets("RandomZoom", noise())
    layer = make("RandomZoom", bounding_box_format="xyxy")
    figure = kgs.preview(data, layer, count=3)
    after = numpy(layer(data))  # the same draw, because the preview put the seed back
    assert len(figure.axes) == 6
    for ax, shown in ((figure.axes[1], data), (figure.axes[4], after)):
        np.testing.assert_allclose(pixels(ax), shown["images"][1] / 255, atol=1e-5)
        np.testing.assert_array_equal(pixels(ax, 1)[..., 3] > 0, shown["segmentation_masks"][1] > 0)
        (box,) = ax.patches  # the padding is left out
        np.testing.assert_allclose(
            box.get_bbox().extents, shown["bounding_boxes"]["boxes"][1, 0], atol=1e-4
        )
        np.testing.assert_allclose(
            ax.collections[-1].get_offsets(), shown["keypoints"][1], atol=1e-4
        )
        assert (ax.get_title(), ax.get_xlim(), ax.get_ylim()) == ("1", (0, 12), (10, 0))


@pytest.mark.once
def test_a_source_of_images_and_masks_in_channels_first():
    def routine(batch):
        x = batch.uniform((batch.size, 1, 10, 12))
        return x, (x[:, 0] > 0.5).astype("int32")

    source = kgs.DeviceSource(routine, batch_size=4, seed=0)
    figure = kgs.preview(source, make("RandomFlip", data_format="channels_first"))
    assert len(figure.axes) == 8
    for ax in figure.axes:
        np.testing.assert_array_equal(pixels(ax, 1)[..., 3] > 0, pixels(ax)[..., 0] > 0.5)


@pytest.mark.once
def test_a_dataset_with_an_augmented_model_shows_the_mixed_labels():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((noise(), np.eye(16, dtype="float32"))).batch(16)
    model = kgs.Augmented(keras.Sequential([keras.layers.Dense(1)]), make("MixUp"))
    labels = numpy(make("MixUp")({"images": noise(), "labels": np.eye(16)}))["labels"]
    assert f"0: {labels[0, 0]:.2f}" in kgs.preview(dataset, model, count=1).axes[1].get_title()


@pytest.mark.once
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (255, 0), (4, -2)])
def test_one_image_in_any_value_range(scale, offset):
    image = np.linspace(0, 1, 12).reshape(2, 2, 3)
    (ax,) = kgs.preview(image * scale + offset).axes
    np.testing.assert_allclose(pixels(ax), image, atol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_a_volume_is_drawn_as_three_slices_in_true_proportion(data_format):
    x, masks = volumes(), volumes()[..., 0].astype("uint8") % 2
    after = numpy(make("RandomAffine3D")({"images": x, "segmentation_masks": masks}))
    given = np.moveaxis(x, -1, 1) if data_format == "channels_first" else x
    figure = kgs.preview((given, masks), make("RandomAffine3D", data_format=data_format), count=1)
    assert [ax.get_aspect() for ax in figure.axes] == [1, 2, 2] * 2
    cuts = [np.s_[0, 2], np.s_[0, :, 5], np.s_[0, :, :, 6]]
    rows = [(x, masks), (after["images"], after["segmentation_masks"])]
    for ax, ((images, shown), cut) in zip(figure.axes, itertools.product(rows, cuts), strict=True):
        np.testing.assert_allclose(pixels(ax), images[cut] / 255, atol=1e-4)
        np.testing.assert_array_equal(pixels(ax, 1)[..., 3] > 0, shown[cut] > 0)


@pytest.mark.once
def test_a_clip_is_drawn_as_three_frames():
    data = with_targets("", volumes())
    data["keypoints"] += np.arange(5)[:, None, None]
    figure = kgs.preview(data, count=1, bounding_box_format="xyxy")
    for ax, frame in zip(figure.axes, (0, 2, 4), strict=True):
        np.testing.assert_allclose(pixels(ax), data["images"][0, frame] / 255, atol=1e-5)
        np.testing.assert_allclose(ax.collections[-1].get_offsets(), data["keypoints"][0, frame])
    assert "last frame" in kgs.preview(volumes(), view="frames", count=1).axes[2].get_ylabel()


@pytest.mark.once
def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="bounding_box_format"):
        kgs.preview(with_targets("RandomZoom", noise()))
    with pytest.raises(ValueError, match="channel axis"):
        kgs.preview(np.zeros((8, 16)))
    with pytest.raises(ValueError, match="no batch"):
        kgs.preview([])
