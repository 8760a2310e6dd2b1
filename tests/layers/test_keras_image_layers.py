"""Through every image layer of Keras, a target moves with its image or there is an error.

The images show one bright rectangle, so where it ends up tells where each target belongs.
"""

import inspect

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.keras_internals import image_layers
from tests.layers.helpers import numpy, slow_but

pytestmark = pytest.mark.colab

layers = keras.layers
BATCH, HEIGHT, WIDTH = 4, 40, 56
BOX = np.float32([16, 12, 32, 22])
MASKS = np.zeros((BATCH, HEIGHT, WIDTH), "int32")
MASKS[:, 12:22, 16:32] = 1
IMAGES = np.repeat(MASKS[..., None], 3, -1).astype("float32") * 255
NAMES = [n for n, cls in vars(layers).items() if hasattr(cls, "transform_segmentation_masks")]
# By name, for whichever layer takes them.
ARGUMENTS = {
    **{"height": 30, "width": 36, "height_factor": 0.2, "width_factor": 0.2, "x_factor": 0.3},
    **({"interpolation": "nearest"} if keras.__version__.startswith("3.13.") else {}),
    **{"factor": 0.2, "max_number": 1, "seed": 3, "fill_mode": "constant"},
}
SPECIAL = {
    "RandomPosterization": {"factor": 4},
    "RandomPerspective": {"factor": (1, 1), "scale": 0.5},
    "RandomElasticTransform": {"factor": (1, 1)},
    "RandAugment": {"num_ops": 1},
}


def build(name, subclass=False, **overrides):
    cls = getattr(layers, name)
    taken = inspect.signature(cls.__init__).parameters
    options = {key: value for key, value in ARGUMENTS.items() if key in taken}
    cls = type("Own", (cls,), {}) if subclass else cls
    return cls(**{**options, **SPECIAL.get(name, {}), **overrides})


def through(layer, box_format="xyxy", **targets):
    pipeline = kgs.layers.Pipeline([layer], bounding_box_format=box_format)
    return numpy(pipeline({"images": IMAGES, **targets}, training=True))


def boxes(box_format="xyxy"):
    given = keras.utils.bounding_boxes.convert_format(
        np.tile(BOX, (BATCH, 1, 1)), "xyxy", box_format, HEIGHT, WIDTH
    )
    return {"boxes": numpy(given), "labels": np.ones((BATCH, 1), "int32")}


def assert_boxes_fit(result, box_format="xyxy"):
    bright = result["images"][..., 0] > 127
    found = keras.utils.bounding_boxes.convert_format(
        result["bounding_boxes"]["boxes"], box_format, "xyxy", *bright.shape[1:]
    )
    labels = result["bounding_boxes"]["labels"]
    for image, row, kept in zip(bright, numpy(found), labels >= 0, strict=True):
        kept &= (row[:, 2:] > row[:, :2]).all(1)
        rows, columns = np.nonzero(image)
        edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        hull = [*row[kept, :2].min(0), *row[kept, 2:].max(0)]  # of several, after mixing
        np.testing.assert_allclose(hull, edges, atol=1.6)  # a turned corner is too thin to show


def unless_refused(layer, box_format="xyxy", **targets):
    try:
        return through(layer, box_format, **targets)
    except ValueError as error:
        assert "Use a layer from `kgs.layers`" in str(error)
        return None


@pytest.mark.once
@pytest.mark.parametrize("subclass", slow_but([False, True], False))
@pytest.mark.parametrize("name", NAMES)
def test_each_target_follows_or_is_refused(name, subclass):
    layer, points = build(name, subclass), np.tile(np.float32([24, 17]), (BATCH, 1, 1))
    if not image_layers.kind_of(layer).moves:
        targets = {"segmentation_masks": MASKS, "bounding_boxes": boxes(), "keypoints": points}
        result = through(layer, **targets)
        keras.tree.map_structure(
            np.testing.assert_array_equal, {key: result[key] for key in targets}, targets
        )
        # The rectangle's edges are still the steepest, whatever became of its colour.
        steps = np.abs(np.diff(result["images"][:, 17, :, 0], axis=1)).sum(0)
        assert sorted(np.argsort(steps)[-2:]) == [15, 31]
        return

    with pytest.raises(ValueError, match="not their keypoints"):
        through(layer, keypoints=points)
    masks = np.stack([np.roll(mask, 3 * i, (0, 1)) for i, mask in enumerate(MASKS)])
    images = IMAGES.max() * np.stack([masks] * 3, -1).astype("float32")
    if result := unless_refused(layer, images=images, segmentation_masks=masks.astype("float32")):
        bright = result["images"][..., 0] > 127
        assert result["segmentation_masks"].shape == bright.shape
        # The nearest pixel and an interpolated one may differ on the outline, and nowhere else.
        inner, outer = (
            f(bright, (1, 3, 3)) for f in (ndimage.minimum_filter, ndimage.maximum_filter)
        )
        marked = result["segmentation_masks"] > 0.5
        assert inner.any() and marked[inner].all() and not marked[~outer].any()
    for box_format in ("xyxy", "center_xywh", "rel_yxyx"):
        if result := unless_refused(layer, box_format, bounding_boxes=boxes(box_format)):
            assert_boxes_fit(result, box_format)


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "options"),
    [("AugMix", {}), ("RandomShear", {"y_factor": 0.3}), ("RandomCrop", {"height": 60})],
)
def test_boxes_that_keras_would_misplace_are_refused(name, options):
    with pytest.raises(ValueError, match=r"would not move \['bounding_boxes'\]"):
        through(build(name, **options), bounding_boxes=boxes())


@pytest.mark.once
@pytest.mark.parametrize("axis", ["x_factor", "y_factor"])
def test_a_shear_along_one_axis_of_a_square_moves_boxes(axis):
    layer = layers.RandomShear(**{axis: 0.3}, fill_mode="constant", seed=3)
    assert_boxes_fit(through(layer, images=IMAGES[:, :, :HEIGHT], bounding_boxes=boxes()))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: keras.Sequential([x])])
def test_resizing_takes_masks_with_no_channel_axis_and_the_box_format(wrap):
    layer = wrap(layers.Resizing(20, 28, "nearest"))
    result = through(layer, "rel_xyxy", segmentation_masks=MASKS, bounding_boxes=boxes("rel_xyxy"))
    np.testing.assert_array_equal(result["segmentation_masks"], MASKS[:, ::2, ::2])
    assert_boxes_fit(result, "rel_xyxy")


@pytest.mark.once
def test_class_numbers_are_never_blended():
    layer = build("RandomZoom", interpolation="bilinear")
    if result := unless_refused(layer, segmentation_masks=MASKS * 9):
        assert set(np.unique(result["segmentation_masks"])) == {0, 9}


@pytest.mark.once
def test_a_call_of_the_users_own_may_move_keypoints_and_must():
    class Passing(layers.Resizing):
        def call(self, data, training=True):
            return super().call(data, training)

    class Moving(layers.Resizing):
        def call(self, data, training=True):
            return {**super().call(data, training), "keypoints": data["keypoints"] / 2}

    points = np.full((BATCH, 1, 2), 8, "float32")
    np.testing.assert_array_equal(through(Moving(20, 28), keypoints=points)["keypoints"], 4)
    with pytest.raises(ValueError, match='not their "keypoints"'):
        through(Passing(20, 28), keypoints=points)
    with pytest.raises(ValueError, match="masks of another size"):
        through(Passing(20, 28, "nearest"), segmentation_masks=MASKS)


@pytest.mark.once
def test_a_half_precision_layer_rounds_no_target_that_it_leaves_alone():
    points = np.full((BATCH, 1, 2), 2049, "float32")
    layer = layers.RandomBrightness(0.1, dtype="mixed_float16")
    np.testing.assert_array_equal(through(layer, keypoints=points)["keypoints"], points)


@pytest.mark.once
@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"labels": MASKS}, "does not move labels"),
        ({"segmentation_masks": [MASKS] * 2}, "only one"),
    ],
)
def test_targets_in_a_form_that_keras_does_not_move_are_refused(targets, message):
    with pytest.raises(ValueError, match=message):
        through(layers.RandomFlip(), **targets)


class Wrapper(keras.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, data):
        return {**data, "images": self.inner(data["images"])}


@pytest.mark.once
def test_a_dict_layer_that_may_leave_targets_behind_is_refused():
    with pytest.raises(ValueError, match=r"would not move \['bounding_boxes'\]"):
        through(Wrapper(build("RandomElasticTransform")), bounding_boxes=boxes())
    with pytest.raises(ValueError, match="left the keypoints as they were"):
        through(Wrapper(layers.UpSampling2D()), keypoints=np.ones((BATCH, 1, 2), "float32"))
