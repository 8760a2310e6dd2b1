import keras
import numpy as np
import pytest
from scipy import stats

import keras_gpu_sources as kgs
from tests.layers.helpers import ALWAYS, MIXING, by_base, make, noise, numpy, with_targets

NUMBERS = np.arange(16, dtype="float32")


def numbered():
    """Image `i` is filled with `i`, and is of class `i`."""
    return {
        "images": NUMBERS[:, None, None, None] + noise() * 0,
        "labels": np.eye(16, dtype="int32"),
    }


@pytest.mark.once
@pytest.mark.parametrize("p", [1.0, 0.5])
def test_mix_up_blends_images_labels_weights_and_soft_masks_alike(p):
    data = {**numbered(), "sample_weights": NUMBERS**2, "segmentation_masks": noise()}
    result = numpy(make("MixUp", p=p)(data))
    shares = result["labels"]
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)
    assert set((shares > 0).sum(axis=1)) == ({2} if p == 1 else {1, 2})
    for key in ("images", "sample_weights", "segmentation_masks"):
        np.testing.assert_allclose(result[key], np.tensordot(shares, data[key], 1), atol=1e-3)


@pytest.mark.once
def test_mix_up_keeps_the_boxes_of_both_images():
    boxes = {"boxes": noise(16, 1, 4), "labels": NUMBERS.astype("int32")[:, None]}
    result = numpy(make("MixUp", p=0.5)({**numbered(), "bounding_boxes": boxes}))
    for i, (own, other) in enumerate(result["bounding_boxes"]["labels"]):
        assert own == i and {own, other} - {-1} == set(np.nonzero(result["labels"][i])[0])
        if other >= 0:
            np.testing.assert_array_equal(
                result["bounding_boxes"]["boxes"][i], boxes["boxes"][[i, other], 0]
            )


@pytest.mark.once
def test_cut_mix_weights_equal_the_pasted_area_and_masks_get_the_same_rectangle():
    data = numbered()
    data.update(
        segmentation_masks=data["images"][..., 0].astype("uint8"), sample_weights=NUMBERS**2
    )
    result = numpy(make("CutMix")(data))
    areas = (result["images"][..., :1] == NUMBERS).mean(axis=(1, 2))
    np.testing.assert_allclose(result["labels"], areas, atol=1e-6)
    np.testing.assert_allclose(result["sample_weights"], areas @ NUMBERS**2, atol=1e-3)
    np.testing.assert_array_equal(result["segmentation_masks"], result["images"][..., 0])
    assert result["segmentation_masks"].dtype == "uint8"
    assert (np.diag(areas) < 1).sum() >= 14


@pytest.mark.once
@pytest.mark.parametrize(("layer", "alpha"), [(("MixUp", 0.5), 0.5), (("CutMix", ALWAYS), 1.0)])
def test_shares_are_beta_and_partners_are_any_other_sample(layer, alpha):
    data = {"images": np.zeros((400, 64, 64, 1), "float32"), "labels": np.eye(400, dtype="float32")}
    labels = numpy(getattr(kgs.layers, layer[0])(layer[1], seed=0)(data))["labels"]
    assert stats.kstest(np.diag(labels), "beta", (alpha, alpha)).pvalue > 1e-3
    offsets = ((labels * (1 - np.eye(400))).argmax(axis=1) - np.arange(400)) % 400
    assert stats.kstest(offsets, "uniform", (0, 400)).pvalue > 1e-3


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "targets", "message"),
    [
        ("MixUp", {"labels": np.arange(16)}, "one-hot labels"),
        ("CutMix", {"labels": np.arange(16)[:, None]}, "one-hot labels"),
        ("MixUp", {"segmentation_masks": np.zeros((16, 10, 12), "float32")}, "one-hot float masks"),
        ("MixUp", {"keypoints": np.zeros((16, 1, 2))}, 'no meaning for "keypoints"'),
        ("CutMix", {"keypoints": np.zeros((16, 1, 2))}, 'no meaning for "keypoints"'),
        ("CutMix", with_targets("MixUp", noise()), 'no meaning for "bounding_boxes"'),
    ],
)
def test_what_cannot_be_mixed_is_refused(name, targets, message):
    with pytest.raises(ValueError, match=message):
        make(name)({"images": noise(), **targets})


@pytest.mark.colab
@pytest.mark.parametrize("name", by_base(MIXING))
def test_mixing_in_a_model_without_labels_is_refused(name):
    model = keras.Sequential([kgs.layers.Pipeline([make(name)]), keras.layers.Dense(1)])
    model(noise())
    with pytest.raises(ValueError, match=r"kgs\.Augmented"):
        model(noise(), training=True)
    with pytest.raises(ValueError, match="Batch first"):
        make(name)(noise()[0])
