"""A sample that a layer passes over is as at inference, and no sample's NaN reaches another.

tests/layers/compiled asserts both of every layer under XLA.
"""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import BATCH, EVERY, MIXING, RANDOM, make, noise, numpy, with_targets

NAN, INF = np.nan, np.inf


def awkward(name):
    """Every sample holds values that arithmetic would not leave alone."""
    images = noise() / np.float32(0.7) - 50
    images[:, 4, 5], images[:, 3, 7, 0], images[:, 6, 4] = NAN, INF, (-INF, -0.0, 3e38)
    data = with_targets(name, images)
    data["labels"][:, 0] = NAN
    if name != "AugMix":
        data["sample_weights"] = images[..., 0].copy()
        data["pixel_targets"] = images.copy()
    if "bounding_boxes" in data:
        odd = [[-3.3, 1.1, 40.7, 5.9], [7, 7, 2, 2], [4, 4, 4, 4], [NAN, 1, 5, INF], [1, 2, 3, 4]]
        data["bounding_boxes"] = {
            "boxes": np.tile(np.float32(odd), (BATCH, 1, 1)),
            "labels": np.tile(np.int32([0, 1, 2, 3, -1]), (BATCH, 1)),
        }
    if "keypoints" in data:
        data["keypoints"] = np.tile(np.float32([[NAN, 2.2], [-0.0, INF], [0.1, 7]]), (BATCH, 1, 1))
    return data


def bits(data, sample):
    return [leaf[sample].tobytes() for leaf in keras.tree.flatten(data)]


def passed_over(layer):
    """Which samples the layer's next call leaves alone. This uses that call up."""
    return ~numpy(layer.start_draws(BATCH)[1])


def assert_alike(result, expected, samples):
    assert 0 < samples.sum() < BATCH
    for sample in np.flatnonzero(samples):
        assert bits(result, sample) == bits(expected, sample)
    assert any(bits(result, i) != bits(expected, i) for i in np.flatnonzero(~samples))


@pytest.mark.once
@pytest.mark.parametrize("name", RANDOM)
def test_a_sample_that_is_passed_over_is_bit_for_bit_as_at_inference(name):
    layer, data = make(name, p=0.5, bounding_box_format="center_xywh"), awkward(name)
    samples = passed_over(make(name, p=0.5))
    result, resting = (numpy(layer(data, training=training)) for training in (True, False))
    if name == "Mosaic":
        assert np.isnan(result["keypoints"][samples, 3:]).all()
        result["keypoints"] = result["keypoints"][:, :3]
    if name in ("MixUp", "Mosaic"):  # which make room for the partners' boxes
        boxes = result["bounding_boxes"]
        assert (boxes["labels"][samples, 5:] == -1).all()
        assert np.isfinite(boxes["boxes"][samples, 5:]).all()
        result["bounding_boxes"] = {key: value[:, :5] for key, value in boxes.items()}
    assert_alike(result, resting, samples)


@pytest.mark.once
@pytest.mark.parametrize("last", ["RandomShear", "RandomCrop", "RandomResizedCrop"])
def test_so_is_one_that_all_merged_layers_pass_over(last):
    def members():
        return [make(name, p=0.3) for name in ("RandomFlip", "RandomRotation", last)]

    samples = np.all([passed_over(layer) for layer in members()], axis=0)
    layer, data = kgs.layers.Pipeline(members(), bounding_box_format="xywh"), awkward("")
    assert_alike(numpy(layer(data, training=True)), numpy(layer(data, training=False)), samples)


@pytest.mark.once
def test_a_merged_warp_that_passes_over_leaves_the_flip_and_the_crop_exact():
    images, warp = awkward("")["images"], make("RandomRotation", p=0.5)
    result = kgs.layers.Pipeline([make("RandomFlip"), warp, make("RandomCrop")])(images)
    expected = make("RandomCrop")(make("RandomFlip")(images))
    assert_alike(numpy(result), numpy(expected), passed_over(make("RandomRotation", p=0.5)))


def test_a_sigma_of_0_spreads_no_nan():
    images = noise()[:2]
    images[:, 4, 5] = NAN
    each = numpy(kgs.ops.gaussian_blur(images, np.array([0.0, 0.5])))
    assert bits(each, 0) == bits(images, 0) and np.isnan(each[1]).sum() == 5 * 5 * 3
    across = numpy(kgs.layers.GaussianBlur((0, 1), kernel_size=3)(images))
    assert np.argwhere(np.isnan(across[0, ..., 0])).tolist() == [[4, 4], [4, 5], [4, 6]]


@pytest.mark.parametrize(("given", "policy"), [("int32", "uint8"), ("float64", "mixed_float16")])
def test_training_and_inference_convert_alike(given, policy):
    # Just above a tie of float16, which float32 rounds onto it; and too large for uint8.
    images = np.full((2, 2, 2, 1), 1024.5 + 1e-9).astype(given)
    layer = make("RandomBrightness", p=0, dtype=policy)
    np.testing.assert_array_equal(*(numpy(layer(images, training=t)) for t in (True, False)))


@pytest.mark.once
@pytest.mark.parametrize("name", sorted(set(EVERY) - set(MIXING)))
def test_one_samples_nan_changes_no_other(name):
    # A shift by 32 pixels would leave nothing but a constant fill.
    options = {"RandAugment": {"num_ops": 6}, "TrivialAugment": {"fill_mode": "wrap"}}.get(name, {})
    clean, spoiled = noise(), noise()
    spoiled[::2, ::2] = NAN
    expected, result = (numpy(make(name, **options)(x)) for x in (clean, spoiled))
    np.testing.assert_array_equal(result[1::2], expected[1::2])
    assert np.isnan(result[::2]).any(axis=(1, 2, 3)).all()


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "options"), [("MixUp", {"alpha": 1e-3}), ("CutMix", {"factor": (0.01, 0.01)})]
)
def test_a_nan_reaches_only_the_samples_that_take_a_share_of_it(name, options):
    data = {"images": noise(), "labels": np.eye(BATCH, dtype="float32")}
    shares = numpy(make(name, **options)(data))["labels"]
    unmixed = (shares > 0).sum(axis=1) == 1
    unmixed &= np.diag(shares) == 1
    assert unmixed.sum() >= 3
    for sample in np.flatnonzero(unmixed):
        spoiled = {key: np.full_like(value, NAN) for key, value in data.items()}
        for key, value in data.items():
            spoiled[key][sample] = value[sample]
        assert bits(numpy(make(name, **options)(spoiled)), sample) == bits(data, sample)
