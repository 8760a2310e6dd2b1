"""TrivialAugment against Pillow's operations, and AugMix against its distributions."""

import keras
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

from keras_gpu_sources import layers
from keras_gpu_sources.layers.policies import operations
from tests.layers import helpers
from tests.layers.helpers import make, noise, numpy, with_targets

pytestmark = pytest.mark.once

SIDE = 40


def by_pillow(image, strength):
    """Each operation of the paper at one strength, in either direction."""

    def affine(*matrix):
        return image.transform(image.size, Image.AFFINE, matrix, Image.BILINEAR)

    for s in (strength, -strength):
        yield "shear x", affine(1, 0.99 * s, 0, 0, 1, 0)
        yield "shear y", affine(1, 0, 0, 0.99 * s, 1, 0)
        yield "shift x", affine(1, 0, 32 * s, 0, 1, 0)
        yield "shift y", affine(1, 0, 0, 0, 1, 32 * s)
        yield "rotate", image.rotate(135 * s, Image.BILINEAR)
        for name in ("Brightness", "Color", "Contrast", "Sharpness"):
            yield name, getattr(ImageEnhance, name)(image).enhance(1 + 0.99 * s)
    yield "posterize", ImageOps.posterize(image, 8 - round(6 * strength))
    yield "solarize", ImageOps.solarize(image, 255 * (1 - strength))
    yield "auto-contrast", ImageOps.autocontrast(image)
    yield "equalize", ImageOps.equalize(image)


def test_each_image_gets_one_operation_of_the_paper_at_one_of_its_strengths():
    # Pillow equalizes in steps of a whole number of pixels, so there are about 6 for each level.
    levels = noise(2, 36, 43, 3).mean(axis=0) * (0.8, 0.7, 0.6) + 20
    image = Image.fromarray(np.uint8(levels))
    candidates = [("nothing", 0, image)]
    candidates += [(name, s, x) for s in (0.5, 1) for name, x in by_pillow(image, s)]
    names, strengths, pictures = zip(*candidates, strict=True)
    pictures = np.float32(pictures)
    layer = layers.TrivialAugment(num_magnitude_bins=3, seed=0)
    found = set()
    for result in helpers.compiled(layer)(np.float32([image] * 250)):
        # Pillow rounds down, and treats the pixels along a border in its own way.
        errors = np.quantile(
            np.abs(pictures - result).reshape(len(names), -1)[:, ::7], 0.85, axis=1
        )
        best = errors.argmin()
        assert errors[best] <= (5 if names[best] == "equalize" else 1.5), names[best]
        found.add((names[best], strengths[best]))
    assert found == {(n, s) for n, s, _ in candidates} - {("auto-contrast", 1), ("equalize", 1)}


def test_boxes_and_keypoints_follow_trivial_augment():
    masks = np.zeros((64, SIDE, SIDE), "uint8")
    masks[:, 14:26, 10:30] = 1
    boxes = {"boxes": np.float32([[[10, 14, 30, 26]]] * 64), "labels": np.zeros((64, 1), "int32")}
    data = {
        "images": noise(64, SIDE, SIDE, 1),
        "segmentation_masks": masks,
        "bounding_boxes": boxes,
    }
    data["keypoints"] = np.float32([[[20, 20, 1]]] * 64)
    result = numpy(make("TrivialAugment", bounding_box_format="xyxy")(data))
    assert helpers.distinct(result["segmentation_masks"]) > 12
    for i, mask in enumerate(result["segmentation_masks"]):
        rows, columns = np.nonzero(mask)
        if mask.sum() > 9:
            extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(result["bounding_boxes"]["boxes"][i, 0], extent, atol=1.5)
        x, y, visible = result["keypoints"][i, 0]
        assert not visible or mask[min(int(y), SIDE - 1), min(int(x), SIDE - 1)]


def test_aug_mix_weighs_by_a_beta_and_a_dirichlet(monkeypatch):
    def mark_chains(layer, bundle, *_):
        bundle.images = keras.ops.convert_to_tensor(
            np.eye(3, dtype="float32").repeat(3000, 0)[:, None, None]
        )

    monkeypatch.setattr(operations, "apply_keras_operation", mark_chains)
    weights = numpy(layers.AugMix(alpha=0.7, seed=0)(np.zeros((3000, 1, 1, 3))))[:, 0, 0]
    total = weights.sum(axis=1)
    assert stats.kstest(total, stats.beta(0.7, 0.7).cdf).pvalue > 0.01
    for chain in weights.T:
        assert stats.kstest(chain / total, stats.beta(0.7, 1.4).cdf).pvalue > 0.01


@pytest.mark.parametrize(("all_ops", "count"), [(False, 5), (True, 9)])
def test_aug_mix_blends_the_image_with_one_of_the_operations_of_keras(all_ops, count):
    x, strength = helpers.copies(64) // 2 + 60, (0.3, 0.3)
    changed = [
        layers.RandomPosterization(6),
        layers.Solarization(strength, strength),
        layers.AutoContrast(),
        layers.Equalization(),
    ]
    if all_ops:
        changed += [layers.RandomBrightness(strength), layers.RandomColorDegeneration(strength)]
        changed += [layers.RandomContrast((0, 0.3)), layers.RandomSharpness(strength)]
    changes = np.array([(numpy(layer(x[0])) - x[0]).ravel() for layer in changed])
    changes /= np.linalg.norm(changes, axis=1, keepdims=True)
    options = {"factor": strength, "all_ops": all_ops, "geometric": False}
    data = with_targets("", x)
    result = numpy(make("AugMix", num_chains=1, chain_depth=1, **options)(data))
    found = set()
    for change in (result.pop("images") - x).reshape(64, -1):
        alike = np.abs(changes @ change) / max(np.linalg.norm(change), 1e-9)
        assert not change.any() or alike.max() > 0.9999
        found.add(alike.argmax() if change.any() else "nothing")
    assert len(found) == count
    del data["images"]
    keras.tree.map_structure(np.testing.assert_array_equal, result, data)
