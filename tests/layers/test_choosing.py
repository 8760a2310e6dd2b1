"""RandomChoice, and a Pipeline's `p` and `min_visibility`."""

import json

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources import layers
from keras_gpu_sources.ops import warping
from tests.layers import helpers
from tests.layers.helpers import BATCH, HEIGHT, WIDTH, make, noise, numpy, with_targets


def sample(data, i):
    return keras.tree.map_structure(lambda x: x[i], data)


def are_close(a, b):
    pairs = zip(keras.tree.flatten(a), keras.tree.flatten(b), strict=True)
    return all(np.allclose(x, y, rtol=0, atol=0.02) for x, y in pairs)


def matches(result, candidates):
    """For each sample, the number of the first candidate that it equals in every target."""
    return [
        next(k for k, x in enumerate(candidates) if are_close(sample(result, i), sample(x, i)))
        for i in range(BATCH)
    ]


def test_mix_up_or_cut_mix_never_mixes_more_than_two_images():
    choice = layers.RandomChoice([make("MixUp"), make("CutMix")], seed=1)
    # Each image is its one-hot label, so its mean shows what it is made of.
    images = np.broadcast_to(np.eye(BATCH, dtype="float32")[:, None, None], (BATCH, 10, 12, BATCH))
    result = helpers.compiled(choice)(
        {"images": images.copy(), "labels": np.eye(BATCH, dtype="int32")}
    )
    assert np.count_nonzero(result["labels"], axis=1).max() == 2
    np.testing.assert_allclose(result["images"].mean(axis=(1, 2)), result["labels"], atol=1e-5)
    assert 3 < np.isin(result["images"], (0, 1)).all(axis=(1, 2, 3)).sum() < BATCH - 3  # pasted


@pytest.mark.once
def test_the_layers_are_picked_by_their_weights_and_by_p():
    options = [keras.layers.Lambda(lambda x, n=n: x + n) for n in (1, 2, 3)]
    choice, x = layers.RandomChoice(options, [3, 0, 1], 0.8, seed=0), np.zeros((4000, 1, 1, 1))
    shares = np.bincount(numpy(choice(x)).astype(int).ravel()) / 4000
    np.testing.assert_allclose(shares, [0.2, 0.6, 0, 0.2], atol=0.025)
    assert shares[2] == 0 and not numpy(choice(x, training=False)).any()


def geometric():
    return [
        make("RandomRotation"),
        make("RandomFlip", keypoint_pairs=[(0, 1)]),
        layers.Pipeline([make("RandomZoom"), make("RandomShear")]),
    ]


@pytest.mark.once
@pytest.mark.parametrize("others", [[], ["RandomHue", "RandomPerspective"]], ids=str)
def test_each_sample_is_as_one_layer_gives_it_and_warps_share_a_resample(others, monkeypatch):
    def options():
        return [*geometric(), *map(make, others)]

    data = with_targets("", noise())
    data["keypoints"] = np.tile(np.float32([[4.5, 5.5, 2], [1, 1, 1]]), (BATCH, 1, 1))
    alone = [numpy(layers.Pipeline([x], bounding_box_format="xyxy")(data)) for x in options()]
    choice = layers.RandomChoice(options(), p=0.8, seed=1, bounding_box_format="xyxy")
    assert set(matches(numpy(choice(data)), [*alone, data])) == set(range(len(alone) + 1))

    calls, warp = [], warping.warp_images
    monkeypatch.setattr(warping, "warp_images", lambda *a, **k: calls.append(k) or warp(*a, **k))
    layers.Pipeline([make("RandomTranslation"), choice])(noise())
    assert len(calls) == (3 if others else 1)  # a perspective has another fill


@pytest.mark.once
def test_a_choice_of_crops_is_the_first_at_inference():
    def options():
        return [make("RandomResizedCrop"), make("CenterCrop"), make("Resizing")]

    for count in (2, 3):  # merged, and not
        choice = layers.RandomChoice(options()[:count], p=0.8, seed=1)
        resting = numpy(make("RandomResizedCrop")(noise(), training=False))
        np.testing.assert_array_equal(numpy(choice(noise(), training=False)), resting)
        alone = [*(numpy(x(noise())) for x in options()[:count]), resting]
        assert set(matches(numpy(choice(noise())), alone)) == set(range(count + 1))
        assert choice(keras.Input((None, None, 3))).shape == (None, 6, 8, 3)


@pytest.mark.once
def test_a_choice_makes_room_for_the_boxes_of_a_mosaic():
    data, options = with_targets("", noise()), [make("Mosaic"), make("RandomInvert")]
    choice = layers.RandomChoice(options, seed=1, bounding_box_format="xyxy")
    result = numpy(choice(data))
    plain = (result["labels"] == data["labels"]).all(axis=1)
    assert 0 < plain.sum() < BATCH
    assert (result["bounding_boxes"]["labels"][plain] == [4] + [-1] * 7).all()
    assert np.isnan(result["keypoints"][plain, 1:]).all()


def test_a_call_at_inference_builds_every_choice():
    choice = layers.RandomChoice(
        [keras.layers.Normalization(mean=1, variance=4), make("RandomFlip")]
    )
    np.testing.assert_array_equal(numpy(choice(noise(), training=False)), noise())
    assert all(layer.built for layer in choice.layers)


@pytest.mark.once
def test_what_a_choice_cannot_do_is_refused():
    flip = make("RandomFlip")
    for arguments in (
        [[]],
        [[flip] * 101],
        [flip],
        [[flip], [1, 2]],
        [[flip], [0]],
        [[flip], [-1]],
    ):
        with pytest.raises(ValueError, match=r"`(layers|weights)` must be"):
            layers.RandomChoice(*arguments)
    for x in (noise(), keras.Input((HEIGHT, WIDTH, 3))):
        with pytest.raises(ValueError, match="one output size"):
            layers.RandomChoice([flip, make("RandomCrop")])(x)
    with pytest.raises(ValueError, match="at inference they would not"):
        layers.RandomChoice([keras.layers.ZeroPadding2D()])(noise())


@pytest.mark.once
def test_one_coin_serves_all_the_random_layers_of_a_pipeline():
    def build(**options):
        members = [
            make("RandomRotation"),
            make("RandomCrop"),
            make("Resizing", width=5),
            make("RandomHue"),
        ]
        return layers.Pipeline(members, bounding_box_format="xyxy", **options)

    data = with_targets("", noise())
    layer = build(p=0.5, seed=3)
    result, resting = numpy(layer(data)), numpy(layer(data, training=False))
    found = matches(result, [numpy(build()(data)), resting])
    assert 3 < sum(found) < BATCH - 3
    for i in np.flatnonzero(found):
        keras.tree.map_structure(
            np.testing.assert_array_equal, sample(result, i), sample(resting, i)
        )


@pytest.mark.once
def test_the_coin_gates_a_layer_of_keras_too():
    layer = layers.Pipeline([keras.layers.RandomBrightness((0.5, 0.5), (0, 2))], p=0.25, seed=0)
    assert numpy(layer(np.zeros((2000, 1, 1, 1)), training=True)).mean() == pytest.approx(
        0.25, abs=0.03
    )


@pytest.mark.once
def test_a_saved_model_goes_on_with_its_coins_and_choices(tmp_path):
    inner = layers.Pipeline([make("RandomInvert"), make("RandomInvert")], p=0.5)
    choice = layers.RandomChoice([inner, make("RandomFlip")], [2, 1], 0.9)
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), *head])
    trainer = kgs.Augmented(model, layers.Pipeline([choice], p=0.9, min_visibility=0.3))
    trainer.augment(noise(), training=True)
    trainer.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert loaded.augment.get_config()["min_visibility"] == 0.3
    np.testing.assert_array_equal(
        *(numpy(x.augment(noise(), training=True)) for x in (loaded, trainer))
    )


def with_boxes(boxes):
    labels = np.arange(len(boxes), dtype="int32")
    entry = {"boxes": np.float32([boxes] * BATCH), "labels": np.tile(labels, (BATCH, 1))}
    return {"images": noise(), "bounding_boxes": entry}


def shift(pixels):
    return layers.RandomTranslation(0, (pixels / WIDTH,) * 2, fill_mode="constant")


@pytest.mark.once
@pytest.mark.parametrize(
    ("minimum", "kept"), [(0, [0, 1, 2]), (0.3, [0, 1]), (0.6, [0]), (1, [0])], ids=str
)
def test_min_visibility_counts_what_all_the_layers_have_hidden(minimum, kept):
    # Each shift leaves more than 0.6 of the second box in view, and both together a half.
    data = with_boxes([[1, 1, 3, 3], [4, 0, 12, 5], [7, 2, 12, 4], [10, 0, 12, 9]])
    members = [
        shift(2),
        keras.layers.RandomInvert(),
        layers.Pipeline([shift(2)], min_visibility=0.01),
    ]
    layer = layers.Pipeline(members, bounding_box_format="xyxy", min_visibility=minimum)
    layer = layers.Pipeline.from_config(json.loads(json.dumps(layer.get_config())))
    result = numpy(layer(data, training=True))["bounding_boxes"]
    assert result.keys() == {"boxes", "labels"}
    assert result["labels"][0].tolist() == [i if i in kept else -1 for i in range(4)]
    assert not result["boxes"][0, len(kept) :].any()


@pytest.mark.once
@pytest.mark.parametrize("name", ["RandomRotation", "RandomPerspective", "Mosaic"])
def test_the_share_in_view_is_that_of_a_fine_grid_of_points(name):
    boxes = [[0, 0, 4, 3], [7, 5, 12, 10], [0, 0, 12, 10], [5, 0, 7, 2]]
    x, y = (np.indices((60, 60)).reshape(2, -1) + 0.5) / 60
    grids = [
        np.stack([a + (c - a) * x, b + (d - b) * y, np.ones_like(x)], -1) for a, b, c, d in boxes
    ]
    data = {**with_boxes(boxes), "keypoints": np.float32([grids] * BATCH)}
    for minimum in (0.4, 0.8):
        layer = layers.Pipeline([make(name)], bounding_box_format="xyxy", min_visibility=minimum)
        result = numpy(layer(data))
        shares, kept = result["keypoints"][..., 2].mean(-1), result["bounding_boxes"]["labels"] >= 0
        # A perspective's share is that of the area after it.
        clear = np.abs(shares - minimum) > (0.1 if name == "RandomPerspective" else 0.02)
        np.testing.assert_array_equal(kept[clear], shares[clear] > minimum)
    assert 0 < kept.mean() < 1


@pytest.mark.once
def test_min_visibility_refuses_a_crop_that_it_cannot_see_into():
    layer = layers.Pipeline(
        [keras.layers.CenterCrop(4, 4)], bounding_box_format="xyxy", min_visibility=0.5
    )
    with pytest.raises(ValueError, match="cannot see how much of a box `CenterCrop` hides"):
        layer(with_boxes([[1, 1, 3, 3]]))
    for name in ("p", "min_visibility", "seed"):
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            layers.Pipeline([], **{name: 1.5})
