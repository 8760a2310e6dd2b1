"""What `Augmented` and a `Pipeline` make of layers, models and data that could go wrong unseen."""

import warnings

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import dtype, noise, numpy

pytestmark = pytest.mark.colab

layers = keras.layers
GREY = np.full((4, 6, 6, 3), 180, "float32")


@pytest.fixture
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def first_loss(model, x, y):
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model.fit(x, y, verbose=0).history["loss"][0]


def mean(*front):
    one = layers.Dense(1, kernel_initializer=keras.initializers.Constant(1 / 3))
    return keras.Sequential([*front, layers.GlobalAveragePooling2D(), one])


def normalization():
    return layers.Normalization(mean=[120.0] * 3, variance=[3600.0] * 3)


class KeepsATensor(keras.Layer):
    def build(self, input_shape):
        self.scale = keras.ops.ones(input_shape[-1:]) / 180

    def call(self, x):
        return x * self.scale


FLIP = kgs.layers.RandomFlip
NORMALIZING = {
    "stock": lambda: mean(keras.Input((6, 6, 3)), normalization()),
    "augmented": lambda: kgs.Augmented(mean(), [FLIP(), normalization()]),
    "in a stack": lambda: kgs.Augmented(mean(), keras.Sequential([normalization()])),
    "in the model": lambda: kgs.Augmented(mean(normalization()), FLIP()),
    "own": lambda: kgs.Augmented(mean(), KeepsATensor()),
    "pipeline": lambda: mean(keras.Input((6, 6, 3)), kgs.layers.Pipeline([normalization()])),
}


@pytest.mark.parametrize("name", NORMALIZING)
def test_a_tensor_that_a_build_keeps_outlives_the_trace(name):
    """(180 - 120) / 60 is 1, and the target is 0."""
    model = NORMALIZING[name]()
    assert first_loss(model, GREY, np.zeros((4, 1))) == pytest.approx(1)
    np.testing.assert_allclose(numpy(model(GREY)), 1, 1e-5)


def test_normalization_in_a_pipeline_by_itself():
    np.testing.assert_allclose(numpy(kgs.layers.Pipeline([normalization()])(GREY)), 1, 1e-5)


def enlarger():
    return keras.Sequential([keras.Input((6, 6, 3)), layers.UpSampling2D(), layers.Dense(3)])


@pytest.mark.parametrize("flip", [FLIP, layers.RandomFlip])
def test_super_resolution_is_asked_what_y_is(flip):
    with pytest.raises(ValueError, match="What is `y`"):
        first_loss(kgs.Augmented(enlarger(), flip()), GREY, noise(4, 12, 12, 3))


@pytest.mark.once
def test_pictures_that_are_not_to_scale_are_asked_about_too():
    model = keras.Sequential([layers.Conv2D(1, (3, 1))])
    with pytest.raises(ValueError, match="What is `y`"):
        first_loss(kgs.Augmented(model, FLIP()), GREY, noise(4, 4, 6, 1))


@pytest.mark.once
@pytest.mark.parametrize(
    "arguments", [lambda: (FLIP(), "labels"), lambda: (kgs.layers.RandomBrightness(0.1),)]
)
def test_pictures_may_stay_if_that_is_said_or_nothing_moves(arguments, no_warnings):
    assert first_loss(kgs.Augmented(enlarger(), *arguments()), GREY, noise(4, 12, 12, 3)) > 0


class TwoImages(keras.Model):
    def call(self, x):
        first, second = x.values()
        return keras.ops.mean(keras.ops.abs(first - second), axis=(1, 2))


@pytest.mark.once
def test_a_second_image_follows_or_stays_as_its_name_says():
    def loss(key):
        model = kgs.Augmented(TwoImages(), FLIP(seed=0))
        model.compile("sgd", "mse")
        x = {"images": noise(), key: noise()}
        return model.fit(x, np.zeros((16, 3)), verbose=0).history["loss"][0]

    assert loss("pixel_targets") == 0 < loss("passthrough")
    with pytest.raises(ValueError, match=r'"right" looks like pictures.*"passthrough"'):
        loss("right")


class Task(keras.Sequential):
    """Applies its preprocessor in `fit`, as a KerasHub task does."""

    preprocessor = None

    def fit(self, x, *args, **kwargs):
        return super().fit(self.preprocessor(x), *args, **kwargs)


@pytest.mark.once
def test_a_task_whose_preprocessor_would_be_skipped_is_refused_but_its_file_opens(
    monkeypatch, no_warnings
):
    task, scale = Task(mean().layers), layers.Rescaling(1 / 180)
    config = kgs.Augmented(task, FLIP()).get_config()
    monkeypatch.setattr(Task, "preprocessor", scale)
    model = kgs.Augmented(task, [FLIP(), scale])
    assert first_loss(model, GREY, np.zeros((4, 1))) == pytest.approx(1)
    loaded = kgs.Augmented.from_config(config, {"Task": Task})
    with pytest.raises(ValueError, match="would skip the `preprocessor` of `Task`"):
        first_loss(loaded, GREY, np.zeros((4, 1)))


SIGNALS = noise(8, 32, 1)
MIX_ROWS = {
    "blur": lambda: kgs.layers.GaussianBlur(1.0),
    "flip": lambda: FLIP("horizontal"),
    "merged": lambda: kgs.layers.Pipeline([FLIP(), kgs.layers.RandomZoom(0.2)]),
}


@pytest.mark.once
@pytest.mark.parametrize("name", MIX_ROWS)
def test_an_input_with_no_channel_axis_is_refused_when_called_and_not_while_built(name):
    model = keras.Sequential([keras.Input((32, 1)), MIX_ROWS[name]()])
    with pytest.raises(ValueError, match="take this batch for one image"):
        model(SIGNALS)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: keras.Sequential([keras.Input((32, 1), batch_size=8), x, layers.Dense(1)]),
        lambda x: keras.Sequential([keras.Input((None, 1)), x, layers.Dense(1)]),
        lambda x: kgs.Augmented(keras.Sequential([layers.Dense(1)]), [layers.Rescaling(2), x]),
    ],
)
@pytest.mark.parametrize("name", ["blur", "merged"])
def test_a_batch_with_no_channel_axis_is_refused_in_fit(name, build):
    model, old = build(MIX_ROWS[name]()), keras.__version__.startswith("3.13.")
    # Keras 3.13 wraps an error that it meets while it builds a model.
    errors = (ValueError, RuntimeError) if old else ValueError
    with pytest.raises(errors, match="take this batch for one image"):
        first_loss(model, SIGNALS, SIGNALS[:, :1])


def test_one_image_still_passes_through_a_stack(no_warnings):
    assert keras.Sequential([MIX_ROWS["blur"]()])(GREY[0]).shape == (6, 6, 3)


@pytest.mark.once
def test_a_pipeline_that_is_given_a_dtype_returns_it_after_reloading_too():
    for options, expected in (({"dtype": "mixed_float16"}, "float16"), ({}, "uint8")):
        pipeline = kgs.layers.Pipeline([FLIP(dtype="uint8")], **options)
        for layer in (pipeline, kgs.layers.Pipeline.from_config(pipeline.get_config())):
            result = layer({"images": GREY, "keypoints": noise(4, 1, 2)})
            assert (dtype(result["images"]), dtype(result["keypoints"])) == (expected, "float32")
            assert layer(keras.Input((6, 6, 3))).dtype == expected


@pytest.mark.once
def test_a_method_of_keras_that_would_be_ignored_is_refused(no_warnings):
    class Ported(kgs.layers.RandomFlip):
        def transform_images(self, images, transformation=None, training=True):
            return images

    class Helped(Ported):
        def call(self, inputs, training=None):
            return self.transform_images(super().call(inputs, training))

    Helped()(GREY)
    for layer in (Ported(), kgs.layers.Pipeline([FLIP(), Ported()])):
        with pytest.raises(TypeError, match="Ported, which defines transform_images"):
            layer(GREY)
