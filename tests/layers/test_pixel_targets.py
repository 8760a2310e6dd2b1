"""Pictures as targets, at any resolution, and keypoints with a visibility and with pairs."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources import layers
from tests.layers import helpers
from tests.layers.helpers import BACKEND, BATCH, GEOMETRIC, HEIGHT, WIDTH, make, noise, numpy

MOVING = [*GEOMETRIC, "CenterCrop", "Resizing", "CutMix", "MixUp", "Mosaic"]


def places(height, width):
    """Pictures whose pixels hold where they are, in the images' pixels, and their sample."""
    sample, y, x = np.indices((BATCH, height, width), "float32")
    return np.stack([(x + 0.5) * WIDTH / width, (y + 0.5) * HEIGHT / height, sample], -1)


@pytest.mark.once
@pytest.mark.parametrize("name", MOVING)
def test_a_copy_of_the_images_stays_one(name):
    result = numpy(make(name)({"images": noise(), "pixel_targets": noise()}))
    np.testing.assert_array_equal(result["pixel_targets"], result["images"])


@pytest.mark.once
@pytest.mark.parametrize("name", MOVING)
def test_a_finer_and_a_coarser_target_show_the_same_places(name):
    options = {"height": 21, "width": 24} if name in helpers.CROPS else {}
    options |= {"fill_mode": "nearest"} if name in ("RandomPerspective", "RandomScaledCrop") else {}
    pictures = [places(scale * HEIGHT, scale * WIDTH) for scale in (1, 3, 9)]
    result = numpy(make(name, **options)({"images": pictures[1], "pixel_targets": pictures[::2]}))
    coarse, fine = result["pixel_targets"]
    for few, many in ((coarse, result["images"]), (result["images"], fine)):
        # The outermost pixels of a picture repeat, where those of a finer one go on.
        inside = ((few[..., :2] > 0.51) & (few[..., :2] < (WIDTH - 0.51, HEIGHT - 0.51))).all(-1)
        assert inside.mean() > 0.5
        np.testing.assert_allclose(many[:, 1::3, 1::3][inside], few[inside], atol=1e-3)


@pytest.mark.parametrize("dtype", ["uint16", "float16"])
def test_targets_keep_their_dtype_and_layout_and_are_rounded(dtype):
    depth = noise()[..., 0] * 7
    data = {"images": noise().transpose(0, 3, 1, 2), "pixel_targets": depth.astype(dtype)}
    result = make("RandomRotation", p=0.8, data_format="channels_first")(data)["pixel_targets"]
    assert helpers.dtype(result) == helpers.dtype(
        keras.ops.convert_to_tensor(data["pixel_targets"])
    )
    expected = numpy(make("RandomRotation", p=0.8)(depth[..., None]))[..., 0]
    np.testing.assert_allclose(numpy(result), expected, rtol=0, atol=0.51)


@pytest.mark.once
@pytest.mark.parametrize(
    "name", ["RandomHue", "RandomErasing", "GaussianBlur", "RandAugment", "TrivialAugment"]
)
def test_colour_and_filters_leave_them(name):
    depth, ramp = noise()[..., 0], places(HEIGHT, WIDTH)[..., 0]
    depth[:, 3, 4] = np.nan
    data = {"images": noise(), "pixel_targets": depth, "segmentation_masks": ramp}
    result = numpy(make(name)(data))
    unmoved = [
        x.tobytes() == y.tobytes() for x, y in zip(result["pixel_targets"], depth, strict=True)
    ]
    assert sum(unmoved) >= 8 if "Augment" in name else all(unmoved)
    moved = (result["segmentation_masks"] != ramp).any(axis=(1, 2))
    assert moved.any() == ("Augment" in name) and not (moved & unmoved).any()


@pytest.mark.once
def test_their_fill_must_be_given_if_that_of_the_images_is_not_0():
    def corner(**options):
        layer = layers.RandomTranslation((0.5, 0.5), 0, "constant", fill_value=114, **options)
        return numpy(layer({"images": noise(), "pixel_targets": noise()}))["pixel_targets"][
            0, 0, 0, 0
        ]

    with pytest.raises(ValueError, match="pixel_target_fill_value"):
        corner()
    assert corner(pixel_target_fill_value=-1) == -1


@pytest.mark.once
@pytest.mark.parametrize(
    ("layer", "target", "message"),
    [
        (layers.RandomFlip, np.zeros((BATCH, 4)), "a height and a width"),
        (layers.RandomFlip, np.zeros((BATCH, 4, 4), bool), "are interpolated"),
        (layers.AugMix, noise(), "geometric=False"),
        (keras.layers.RandomFlip, noise(), "pixel targets"),
    ],
)
def test_what_cannot_follow_is_refused(layer, target, message):
    with pytest.raises(ValueError, match=message):
        layers.Pipeline([layer()])({"images": noise(), "pixel_targets": target})


def test_super_resolution_trains_with_targets_and_weights_in_step():
    """The model is right from the start, so any loss is a target that has parted from its image."""
    x = noise()
    y = x.repeat(2, 1).repeat(2, 2)
    weights = np.ones(y.shape[:3], "float32")
    y[:, 8:12, 8:12], weights[:, 8:12, 8:12] = -1, 0
    up = [keras.layers.UpSampling2D(), keras.layers.Dense(3, kernel_initializer="identity")]
    model = keras.Sequential([keras.Input((6, 8, 3)), *up])
    trainer = kgs.Augmented(model, [make("RandomFlip"), make("RandomCrop")], "pixel_targets")
    trainer.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=BACKEND != "torch")
    assert trainer.fit(x, y, sample_weight=weights, batch_size=BATCH, verbose=0).history[
        "loss"
    ] == [0]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="traces with unknown sizes")
def test_one_graph_serves_any_resolution():
    import tensorflow as tf

    def build():
        names = ("RandomElasticTransform", "Mosaic", "CutMix", "RandomZoom", "RandomCrop")
        return layers.Pipeline([*map(make, names), layers.Resizing(3, 4)])

    data = {"images": noise()[:4], "pixel_targets": noise(4, 20, 24, 1)}
    specs = {key: tf.TensorSpec((None, None, None, x.shape[-1])) for key, x in data.items()}
    graph = tf.function(build(), input_signature=[specs])
    np.testing.assert_allclose(
        graph(data)["pixel_targets"], build()(data)["pixel_targets"], atol=0.02
    )


def people():
    """Two people with three points each. One point is hidden, and one is missing."""
    points = [[[1, 2, 2], [9.5, 5, 1], [7, 10, 2]], [[3, 3, 0], [np.nan, 1, 2], [11, 0, 2]]]
    return np.float32([points] * BATCH)


@pytest.mark.once
def test_a_point_that_leaves_the_image_is_no_longer_visible():
    layer = layers.RandomTranslation(0, (0.25, 0.25))
    result = helpers.compiled(layer)({"images": noise(), "keypoints": people()})["keypoints"]
    np.testing.assert_allclose(result[..., 0], people()[..., 0] + 3, atol=1e-5)
    assert result[0, ..., 2].tolist() == [[2, 0, 2], [0, 0, 0]]
    single = numpy(layer({"images": noise()[0], "keypoints": people()[0, 0]}))["keypoints"]
    np.testing.assert_allclose(single, result[0, 0], atol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize("turn", [[], [layers.RandomRotation]], ids=["alone", "merged"])
def test_only_a_mirrored_sample_swaps_its_pairs(turn):
    def run(**options):
        members = [make("RandomFlip", p=0.8, **options), *(x(0.1, seed=1) for x in turn)]
        return numpy(layers.Pipeline(members)({"images": noise(), "keypoints": people()}))[
            "keypoints"
        ]

    def handedness(points):
        return np.sign(np.linalg.det(points[:, 0, 1:, :2] - points[:, 0, :1, :2]))

    plain, paired = run(), run(keypoint_pairs=[(1, 0)])
    mirrored = handedness(plain) != handedness(people())
    assert 0 < mirrored.sum() < BATCH
    np.testing.assert_array_equal(paired[mirrored], plain[mirrored][:, :, [1, 0, 2]])
    np.testing.assert_array_equal(paired[~mirrored], plain[~mirrored])


@pytest.mark.once
def test_pairs_that_cannot_be_meant():
    for pairs in ([(1, 1)], [(0, 1), (1, 2)], (1, 2), [(0, 1.5)], [(0, -1)]):
        with pytest.raises(ValueError, match="`keypoint_pairs` must be"):
            layers.RandomFlip(keypoint_pairs=pairs)
    with pytest.raises(ValueError, match="numbered 0 to 2"):
        layers.RandomFlip(keypoint_pairs=[(0, 3)])({"images": noise(), "keypoints": people()})
    flip = layers.RandomFlip(keypoint_pairs=[(0, 1)])
    with pytest.raises(ValueError, match="one image out of four"):
        layers.Pipeline([make("Mosaic"), flip])({"images": noise(), "keypoints": people()[:, 0]})
    with pytest.raises(ValueError, match="heat maps"):
        flip({"images": noise(), "pixel_targets": noise()})


@pytest.mark.once
def test_a_preview_draws_targets_below_their_images_and_only_visible_points():
    from matplotlib import pyplot

    x = {"images": noise(), "keypoints": people()}
    figure = kgs.preview((x, noise(BATCH, 20, 24, 1)), make("Resizing"), count=1)
    assert [ax.images[0].get_array().shape[:2] for ax in figure.axes] == [
        (10, 12),
        (20, 24),
        (6, 8),
        (12, 16),
    ]
    assert len(figure.axes[2].collections[0].get_offsets()) == 4
    pyplot.close(figure)
