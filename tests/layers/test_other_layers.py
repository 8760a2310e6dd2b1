"""Layers that are not ours in a Pipeline and in `Augmented`."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import BACKEND, HEIGHT, WIDTH, make, noise, numpy, once_but, with_targets

pytestmark = pytest.mark.colab

layers, ImagesOnly = keras.layers, kgs.layers.ImagesOnly


class Halve(keras.Layer):
    def call(self, x):
        return x / 2


class HalveByWeights(keras.Layer):
    def build(self, input_shape):
        self.share = self.add_weight(input_shape[-1:], keras.initializers.Constant(0.5))

    def call(self, x):
        return x * self.share


class HalveByRank(keras.Layer):
    """Its `build` takes a dict of shapes with no error, and would keep a wrong number."""

    def build(self, input_shape):
        self.rank = len(input_shape)

    def call(self, x):
        return x * (2 / self.rank)


class HalveInTraining(keras.Layer):
    def call(self, x, training=None):
        return x / 2 if training else x


def functional():
    images = keras.Input((HEIGHT, WIDTH, 3))
    return keras.Model(images, images / 2)


HALVING = {
    "lambda": lambda: layers.Lambda(lambda x: x / 2),
    "stock": lambda: layers.Activation(lambda x: x / 2),
    "sequential": lambda: keras.Sequential([layers.Rescaling(0.25), layers.Rescaling(2)]),
    "sequential of own": lambda: keras.Sequential([Halve()]),
    "functional": functional,
    "own": Halve,
    "own with weights": HalveByWeights,
    "own with a build": HalveByRank,
    "own for training": HalveInTraining,
}


@pytest.mark.parametrize("name", once_but(HALVING, "lambda", "functional", "own with weights"))
def test_a_tensor_layer_gets_the_images_beside_labels_or_if_it_is_said_to_move_nothing(name):
    data = with_targets("", noise())
    labelled = {key: data[key] for key in ("images", "labels")}
    for given, layer in ((labelled, HALVING[name]()), (data, ImagesOnly(HALVING[name]()))):
        pipeline = kgs.layers.Pipeline([layer])
        pipeline(given, training=False)
        keras.tree.map_structure(
            np.testing.assert_array_equal, numpy(pipeline(given)), {**given, "images": noise() / 2}
        )


class FlipWithATypo(keras.Layer):
    def call(self, inputs):
        if not isinstance(inputs, dict):
            return keras.ops.flip(inputs, 2)
        return {key: keras.ops.flip(inputs[key], 2) for key in ("images", "segmentation_mask")}


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (FlipWithATypo, KeyError),
        (lambda: layers.Lambda(lambda x: keras.ops.flip(x, 2)), Exception),
        (lambda: keras.Sequential([layers.Rescaling(1), Halve()]), TypeError),
        (functional, ValueError),
    ],
)
def test_with_masks_the_users_code_gets_the_dict_and_its_error_is_raised(build, error):
    pipeline = kgs.layers.Pipeline([build()])
    pipeline({"images": noise()})  # what it found out here must not count later
    with pytest.raises(error, match=r"kgs\.layers\.ImagesOnly"):
        pipeline({"images": noise(), "segmentation_masks": noise()})


def test_tensor_layers_train_in_augmented_and_it_saves(tmp_path):
    """Three layers halve and the model undoes that, so a loss means that one is amiss."""
    masks = (noise(16, HEIGHT, WIDTH, 1) > 127).astype("float32")
    stack = keras.Sequential([layers.Rescaling(0.5), make("RandomFlip")])
    augment = [ImagesOnly(Halve()), make("RandomFlip", seed=1), ImagesOnly(HalveByWeights()), stack]
    undo = layers.Dense(1, kernel_initializer=keras.initializers.Constant(8))
    inner = keras.Sequential([keras.Input((HEIGHT, WIDTH, 1)), undo])
    model = kgs.Augmented(inner, augment, "segmentation_masks")
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=BACKEND != "torch")
    assert model.fit(masks, masks, batch_size=8, verbose=0).history["loss"] == [0]
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [2, 2]

    model.save(tmp_path / "a.keras")
    classes = {"Halve": Halve, "HalveByWeights": HalveByWeights}
    loaded = keras.saving.load_model(tmp_path / "a.keras", custom_objects=classes)
    assert loaded.fit(masks, masks, batch_size=8, verbose=0).history["loss"] == [0]


@pytest.mark.once
def test_padding_and_cropping_serves_class_labels():
    """The model sums an image of ones, so it gives the area that the crop takes from the image."""
    augment = [layers.ZeroPadding2D(2), kgs.layers.RandomCrop(HEIGHT, WIDTH, seed=0)]
    inner = keras.Sequential([layers.Flatten(), layers.Dense(1, kernel_initializer="ones")])
    model, labels = kgs.Augmented(inner, augment), np.arange(16, dtype="float32")[:, None]
    model.compile(keras.optimizers.SGD(0.0), "mse")
    ones = np.ones((16, HEIGHT, WIDTH, 1), "float32")
    history = model.fit(ones, labels, shuffle=False, validation_data=(ones, labels), verbose=0)

    padded = np.pad(ones, [(0, 0), (2, 2), (2, 2), (0, 0)])
    areas = numpy(kgs.layers.RandomCrop(HEIGHT, WIDTH, seed=0)(padded)).sum(axis=(1, 2))
    assert len(np.unique(areas)) > 3 and areas.min() >= (HEIGHT - 2) * (WIDTH - 2)
    assert history.history["loss"] == [pytest.approx(np.mean((areas - labels) ** 2))]
    assert history.history["val_loss"] == [pytest.approx(np.mean((HEIGHT * WIDTH - labels) ** 2))]


@pytest.mark.once
@pytest.mark.parametrize(
    "key", ["segmentation_masks", "bounding_boxes", "keypoints", "sample_weights"]
)
@pytest.mark.parametrize(
    "layer", [layers.ZeroPadding2D(1), ImagesOnly(layers.Lambda(lambda x: x[:, 1:]))]
)
def test_a_change_of_size_is_refused_if_targets_would_have_to_follow(layer, key):
    targets = {**with_targets("", noise()), "sample_weights": noise()[..., 0]}
    with pytest.raises(ValueError, match=f"changes their size, so .*{key}"):
        kgs.layers.Pipeline([layer])({"images": noise(), key: targets[key]})


@pytest.mark.once
def test_a_change_of_size_is_refused_if_the_size_is_unknown_but_not_one_of_channels():
    inputs = {"images": keras.Input((None, None, 3)), "keypoints": keras.Input((1, 2))}
    assert kgs.layers.Pipeline([layers.Dense(1)])(inputs)["images"].shape[-1] == 1
    with pytest.raises(ValueError, match="changes their size"):
        kgs.layers.Pipeline([layers.ZeroPadding2D(1)])(inputs)


@pytest.mark.once
def test_a_flip_inside_a_tensor_layer_is_refused():
    images = keras.Input((HEIGHT, WIDTH, 3))
    pipeline = kgs.layers.Pipeline([ImagesOnly(keras.Model(images, make("RandomFlip")(images)))])
    pipeline({"images": noise(), "labels": np.eye(16)})
    with pytest.raises(ValueError, match=r"`RandomFlip` would leave .*masks.* behind"):
        pipeline({"images": noise(), "segmentation_masks": noise()})


class Mirror(keras.Layer):
    """Takes either form."""

    def call(self, inputs):
        if not isinstance(inputs, dict):
            return keras.ops.flip(inputs, 2)
        if "keypoints" in inputs:
            raise ValueError("no keypoints, please")
        return {key: keras.ops.flip(value, 2) for key, value in inputs.items()}


@pytest.mark.once
@pytest.mark.parametrize(
    "layer",
    [
        Mirror(),
        keras.Sequential([Mirror()]),
        keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), layers.Rescaling(1), Mirror()]),
        layers.Lambda(lambda data: {key: keras.ops.flip(data[key], 2) for key in data}),
    ],
)
def test_a_layer_that_takes_the_dict_gets_it(layer):
    result = kgs.layers.Pipeline([layer])({"images": noise(), "segmentation_masks": noise()})
    np.testing.assert_array_equal(numpy(result["segmentation_masks"]), noise()[:, :, ::-1])


@pytest.mark.once
def test_a_layer_that_refuses_targets_is_not_given_the_images_in_their_place():
    with pytest.raises(ValueError, match="no keypoints, please"):
        kgs.layers.Pipeline([Mirror()])({"images": noise(), "keypoints": noise(16, 1, 2)})


def test_a_layer_that_takes_neither_form_shows_both_errors():
    layer = layers.Lambda(lambda x: x.missing)
    with pytest.raises(ValueError, match=r"(?s)With the images: .*missing.*With the dict: .*dict"):
        kgs.layers.Pipeline([layer])({"images": noise()})


@pytest.mark.once
def test_a_build_that_fails_halfway_on_the_dict_is_reported():
    class Late(HalveByWeights):
        def build(self, input_shape):
            self.bias = self.add_weight(())
            super().build(input_shape)

    with pytest.raises(ValueError, match=r"made weights and then failed.*ImagesOnly"):
        kgs.layers.Pipeline([Late()])({"images": noise()})


def test_finding_the_form_uses_up_no_draw():
    class Dim(keras.Layer):
        def __init__(self):
            super().__init__()
            self.generator = keras.random.SeedGenerator(1)

        def call(self, x):
            return keras.random.uniform((), seed=self.generator) * (x + 0)

    result = kgs.layers.Pipeline([Dim()])({"images": noise()})["images"]
    np.testing.assert_array_equal(numpy(result), numpy(Dim()(noise())))


class OwnCall(kgs.layers.RandomTranslation):
    def call(self, inputs, training=None):
        return super().call(inputs, training)


@pytest.mark.once
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: layers.Resizing(20, 36), [6, 6, 21, 16]),
        (lambda: OwnCall((0, 0), (0.25, 0.25)), [5, 3, 10, 8]),
        (lambda: keras.Sequential([OwnCall((0, 0), (0.25, 0.25))]), [5, 3, 10, 8]),
    ],
)
def test_the_box_format_reaches_every_member_and_does_not_stay_with_it(build, expected):
    layer, boxes = build(), with_targets("", noise())["bounding_boxes"]
    for box_format, order in (("xyxy", [0, 1, 2, 3]), ("yxyx", [1, 0, 3, 2])):
        given = {**boxes, "boxes": boxes["boxes"][..., order]}
        pipeline = kgs.layers.Pipeline([layer], bounding_box_format=box_format)
        result = numpy(pipeline({"images": noise(), "bounding_boxes": given}))
        np.testing.assert_allclose(result["bounding_boxes"]["boxes"][0, 0, order], expected, 1e-5)
