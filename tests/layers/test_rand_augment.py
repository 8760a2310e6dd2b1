import numpy as np
import pytest
from scipy import stats

import keras_gpu_sources as kgs
from tests.layers.helpers import copies, noise, numpy

pytestmark = pytest.mark.once


def equalized(images):
    """The textbook formula, for each channel of each image."""

    def one(plane):
        values, inverse, counts = np.unique(plane, return_inverse=True, return_counts=True)
        running = np.cumsum(counts) - counts[0]
        return plane if len(values) == 1 else np.floor(running * 255 / running[-1] + 0.5)[inverse]

    planes = np.moveaxis(images, -1, 1)
    return np.moveaxis(np.array([[one(plane) for plane in image] for image in planes]), 1, -1)


def stretched(images):
    low, spread = images.min(axis=(1, 2), keepdims=True), np.ptp(images, axis=(1, 2), keepdims=True)
    return np.where(spread > 0, (images - low) * 255 / np.maximum(spread, 1), images)


def test_equalization_and_auto_contrast_treat_each_channel_of_each_image_alone():
    x = np.floor(noise() ** 2 / 400) + 20
    x[0, :, :, 1] = 77
    np.testing.assert_allclose(numpy(kgs.layers.Equalization()(x)), equalized(x), atol=1e-3)
    np.testing.assert_allclose(numpy(kgs.layers.AutoContrast()(x)), stretched(x), atol=1e-3)


def test_each_sample_picks_one_of_eleven_operations_with_equal_chances():
    amount, image = (0.25, 0.25), np.floor(copies(1) / 2) + 40
    gray = image @ np.float32([[0.2989], [0.587], [0.114]])
    brighter = image + 63.75
    layers = kgs.layers
    sheared = numpy(layers.RandomShear(amount, amount, seed=0)(np.repeat(image, 16, axis=0)))
    operations = [
        sheared,
        numpy(layers.RandomTranslation(amount, amount)(image)),
        numpy(layers.RandomRotation(amount)(image)),
        brighter,
        image + 0.25 * (gray - image),
        numpy(layers.RandomSharpness(amount)(image)),
        image // 4 * 4,
        255 - brighter,
        stretched(image),
        equalized(image),
    ]
    counts = np.zeros(11)
    layer = layers.RandAugment(num_ops=1, factor=amount, seed=0)
    for result in np.concatenate([numpy(layer(np.repeat(image, 16, axis=0))) for _ in range(14)]):
        found = [
            i
            for i, x in enumerate(operations)
            if np.abs(x - result).max(axis=(1, 2, 3)).min() < 0.02
        ]
        if not found:  # the contrast, whose gain cannot be pinned
            mean = image[0].mean(axis=(0, 1))
            gain = result.std() / image.std()
            assert 0.74 < gain < 1.26
            np.testing.assert_allclose(result, mean + gain * (image[0] - mean), atol=0.3)
        counts[found[0] if found else 10] += 1
    assert counts.min() > 0 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("num_ops", [0, 2])
def test_num_ops_sets_how_many_are_applied(num_ops):
    """Of the warps, only a shear or a translation moves the centre: 2 operations in 11."""
    layer = kgs.layers.RandAugment(num_ops=num_ops, factor=(0.1, 0.3), seed=0)
    data = {"images": noise(), "keypoints": np.tile(np.float32([6, 5]), (16, 1, 1))}
    moved = [
        np.abs(numpy(layer(data))["keypoints"] - [6, 5]).max(axis=(1, 2)) > 1e-3 for _ in range(14)
    ]
    assert stats.binomtest(int(np.sum(moved)), 16 * 14, 1 - (9 / 11) ** num_ops).pvalue > 1e-2


@pytest.mark.parametrize(("factor", "bits"), [(0.1, 8), (0.25, 6), (0.5, 4), (1.0, 4)])
def test_a_weaker_factor_keeps_more_bits_and_never_under_four(factor, bits):
    greys = np.tile(np.arange(10.5, 121, dtype="float32")[:, None], (128, 1, 1, 1))
    result = numpy(kgs.layers.RandAugment(num_ops=1, factor=factor, seed=0)(greys))
    step = 2 ** (8 - bits)
    assert any(np.array_equal(sample, greys[0] // step * step) for sample in result)


def test_a_change_of_colour_leaves_a_box_that_is_partly_outside():
    boxes = {"boxes": np.tile(np.float32([-3, 2, 7, 15]), (64, 1, 1)), "labels": np.ones((64, 1))}
    ramp = np.tile(np.arange(120).reshape(10, 12), (64, 1, 1))
    layer = kgs.layers.RandAugment(num_ops=1, factor=(0.2, 0.4), seed=0, bounding_box_format="xyxy")
    data = {"images": copies(64), "bounding_boxes": boxes, "segmentation_masks": ramp}
    result = numpy(layer(data))
    unmoved = (result["segmentation_masks"] == ramp).all(axis=(1, 2))
    untouched = (result["bounding_boxes"]["boxes"] == boxes["boxes"]).all(axis=(1, 2))
    assert 32 < unmoved.sum() < 64 and (unmoved == untouched).all()


def test_its_auto_contrast_passes_over_nan_as_the_layer_does():
    images = np.tile(np.float32([10, 20, 60, np.nan])[:, None], (64, 1, 1, 1))
    for layer in (kgs.layers.RandAugment(num_ops=1, seed=0), kgs.layers.TrivialAugment(seed=0)):
        rows = numpy(layer(images)).reshape(64, 4)
        assert any(np.allclose(row, [0, 51, 255, np.nan], equal_nan=True) for row in rows)
