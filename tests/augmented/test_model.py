"""Most models here predict their target exactly, so any loss means that `x` and `y` have parted."""

import inspect

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import BACKEND, make, noise, numpy, once_but

XLA = BACKEND != "torch"
MASKS = (noise(16, 10, 12, 1) > 127).astype("uint8")
ONE_HOT = np.eye(16, dtype="float32")
PLACES = np.arange(16, dtype="float32") ** 2


def identity(shape, flatten=False):
    front = [keras.layers.GlobalAveragePooling2D()] if flatten else []
    return keras.Sequential(
        [keras.Input(shape), *front, keras.layers.Dense(shape[-1], kernel_initializer="identity")]
    )


@keras.saving.register_keras_serializable("tests")
def fingerprint(y_true, y_pred):
    """Changes when the targets do."""
    flat = keras.ops.reshape(keras.ops.cast(y_true, "float32"), (keras.ops.shape(y_true)[0], -1))
    return keras.ops.sum(keras.ops.multiply(flat[:, :16] ** 2, PLACES), axis=1) + 0 * keras.ops.sum(
        y_pred
    )


def segmenter(**options):
    augment = [make("RandomRotation", interpolation="nearest"), make("RandomCrop")]
    model = kgs.Augmented(identity((6, 8, 1)), augment, targets="segmentation_masks")
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[fingerprint], **options)
    return model


def mask_source():
    def routine(batch):
        mask = (batch.uniform((batch.size, 10, 12, 1)) > 0.5).astype("uint8")
        return mask.astype("float32"), mask

    return kgs.DeviceSource(routine, batch_size=8, num_batches=2, seed=0)


def mask_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((MASKS.astype("float32"), MASKS)).batch(8)


FEEDS = {
    "arrays": lambda: {"x": MASKS.astype("float32"), "y": MASKS, "batch_size": 8},
    "tf.data": lambda: {"x": mask_dataset()},
    "source": lambda: {"x": mask_source()},
}


@pytest.mark.parametrize(
    ("feed", "steps"),
    [
        pytest.param("arrays", 1, marks=pytest.mark.colab),
        pytest.param("tf.data", 2, marks=pytest.mark.slow),
        pytest.param("source", 2, marks=pytest.mark.slow),
    ],
)
def test_masks_move_with_their_images_and_validation_takes_the_centre(feed, steps):
    model = segmenter(jit_compile=XLA, steps_per_execution=steps)
    validation = (MASKS.astype("float32"), MASKS)
    history = model.fit(
        **FEEDS[feed](), epochs=3, shuffle=False, validation_data=validation, verbose=0
    ).history
    assert model.jit_compile == XLA
    assert history["loss"] == history["val_loss"] == [0, 0, 0]
    centre = MASKS[:, 2:8, 2:10]
    assert history["val_fingerprint"] == [(centre.reshape(16, -1)[:, :16] @ PLACES).mean()] * 3
    assert len({*history["fingerprint"], history["val_fingerprint"][0]}) == 4
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [6, 6]
    np.testing.assert_array_equal(model.predict(validation[0], verbose=0), centre)


@pytest.mark.parametrize("name", once_but(["MixUp", "CutMix"], "MixUp"))
def test_labels_and_sample_weights_are_mixed_with_the_images(name):
    x = ONE_HOT[:, None, None] + np.zeros((1, 10, 12, 1), "float32")
    weights = np.arange(16, dtype="float32") ** 2
    model = kgs.Augmented(identity((10, 12, 16), flatten=True), make(name))
    model.compile(keras.optimizers.SGD(0.0), fingerprint, metrics=["mae"], jit_compile=XLA)
    history = model.fit(
        x, ONE_HOT, sample_weight=weights, batch_size=16, shuffle=False, verbose=0
    ).history
    assert history["mae"][0] < 1e-6

    shares = numpy(make(name)({"images": x, "labels": ONE_HOT}))["labels"]
    expected = np.mean((shares**2 @ PLACES) * (shares @ weights))
    assert history["loss"][0] == pytest.approx(expected, rel=1e-4)
    assert expected != pytest.approx(np.mean((shares**2 @ PLACES) * weights), rel=1e-2)


@pytest.mark.once
def test_weights_for_each_pixel_move_with_the_masks():
    """The prediction is wrong exactly where the weight is 0."""
    model = segmenter()
    model.fit(
        np.ones_like(MASKS, "float32"),
        MASKS,
        sample_weight=MASKS[..., 0].astype("float32"),
        verbose=0,
    )
    assert model.history.history["loss"] == [0]


class BoxOfBrightPixels(keras.Layer):
    def call(self, x):
        edges = []
        for axis in (1, 2):
            bright = keras.ops.max(x[..., 0], axis=axis)
            start = keras.ops.cast(keras.ops.argmax(bright, axis=1), "float32")
            edges.append((start, start + keras.ops.sum(bright, axis=1)))
        (left, right), (top, bottom) = edges
        return keras.ops.stack([left, top, right, bottom], axis=1)[:, None]


def test_a_structure_of_targets_and_a_dict_input():
    x = np.zeros((16, 10, 12, 1), "float32")
    x[:, 1:4, 2:6] = 1
    inputs = {
        "images": keras.Input((10, 12, 1), name="images"),
        "extra": keras.Input((1,), name="extra"),
    }
    box = BoxOfBrightPixels()(inputs["images"])
    outputs = {
        "objects": {"boxes": box, "labels": inputs["extra"] * 1},
        "centre": (box[..., :2] + box[..., 2:]) / 2,
        "masks": [identity((10, 12, 1))(inputs["images"]), 1 - inputs["images"]],
    }
    y = {
        "objects": {
            "boxes": np.tile(np.float32([2, 1, 6, 4]), (16, 1, 1)),
            "labels": np.ones((16, 1), "int32"),
        },
        "centre": np.tile(np.float32([4, 2.5]), (16, 1, 1)),
        "masks": [x, 1 - x],
    }
    targets = {
        "objects": "bounding_boxes",
        "centre": "keypoints",
        "masks": ["segmentation_masks"] * 2,
    }
    model = kgs.Augmented(
        keras.Model(inputs, outputs), make("RandomFlip", bounding_box_format="xyxy"), targets
    )
    losses = keras.tree.map_structure(lambda _: "mae", y)
    model.compile(keras.optimizers.SGD(0.0), losses, jit_compile=XLA)
    history = model.fit({"images": x, "extra": np.ones((16, 1), "float32")}, y, verbose=0).history
    assert history["loss"][0] < 1e-5
    assert int(numpy(model.non_trainable_variables[0])[1]) == 1


def test_losses_by_output_name_regularizers_and_batch_statistics_work_as_in_the_plain_model():
    def train(wrap):
        keras.utils.set_random_seed(0)
        images = keras.Input((10, 12, 3))
        pooled = keras.layers.GlobalAveragePooling2D()(keras.layers.BatchNormalization()(images))
        first = keras.layers.Dense(1, name="a", kernel_regularizer="l2", activity_regularizer="l1")(
            pooled
        )
        plain = keras.Model(images, [first, keras.layers.Dense(1, name="b")(pooled)])
        model = wrap(plain)
        model.compile("sgd", {"b": "mae", "a": "mse"})
        y = {"a": noise(16, 1) / 255, "b": noise(16, 1, seed=1) / 255}
        return model.fit(
            noise(), y, epochs=2, shuffle=False, verbose=0
        ).history, plain.get_weights()

    expected, found = train(lambda m: m), train(lambda m: kgs.Augmented(m, make("RandomFlip")))
    keras.tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5), found, expected
    )


@pytest.mark.colab
def test_a_checkpoint_resumes_with_the_next_draws_and_early_stopping_works(tmp_path):
    data = {**FEEDS["arrays"](), "shuffle": False, "verbose": 0}
    model = segmenter()
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "a.keras"),
        keras.callbacks.ModelCheckpoint(tmp_path / "a.weights.h5", save_weights_only=True),
        keras.callbacks.EarlyStopping("loss", patience=1, restore_best_weights=True),
    ]
    assert len(model.fit(**data, epochs=9, callbacks=callbacks).epoch) == 2
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert isinstance(loaded, kgs.Augmented) and loaded.targets == "segmentation_masks"
    assert loaded.fit(**data).history == model.fit(**data).history

    model.load_weights(tmp_path / "a.weights.h5")
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [4, 4]
    loaded.model.save(tmp_path / "plain.keras")
    assert type(keras.saving.load_model(tmp_path / "plain.keras")) is keras.Sequential


def test_an_unbuilt_model_trains_and_float16_gets_loss_scaling():
    inner = keras.Sequential([keras.layers.Dense(1, dtype="mixed_float16")])
    inner.dtype_policy = "mixed_float16"
    model = kgs.Augmented(
        inner, [make("RandomFlip"), keras.layers.Rescaling(0.5)], "segmentation_masks"
    )
    model.compile(keras.optimizers.SGD(0.5), "mse")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    loss = model.fit(MASKS.astype("float32"), MASKS, batch_size=8, epochs=15, verbose=0).history[
        "loss"
    ]
    assert loss[-1] < loss[0] / 4


@pytest.mark.once
@pytest.mark.parametrize("method", ["train_step", "test_step"])
def test_a_model_with_steps_of_its_own_is_refused(method):
    own = type("Own", (keras.Sequential,), {method: lambda self, *args, **kwargs: None})
    with pytest.raises(ValueError, match=f"would not use the `{method}` of `Own`"):
        kgs.Augmented(own(), make("RandomFlip"))


def test_a_subclass_keeps_its_compute_loss_and_gets_augmented_data():
    class Own(kgs.Augmented):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred, sample_weight, training) + keras.ops.mean(x)

    model = Own(identity((10, 12, 1)), kgs.layers.RandomBrightness((1, 1), (0, 3)))
    model.compile(keras.optimizers.SGD(0.0), "mae")
    x = np.zeros((4, 10, 12, 1), "float32")
    assert model.fit(x, x, verbose=0).history["loss"] == [pytest.approx(6)]


@pytest.mark.parametrize(
    ("y", "targets", "message"),
    [
        (MASKS, "labels", 'targets="segmentation_masks"'),
        (MASKS, ["labels", "keypoints"], "structure of `y`"),
        ({"boxes": MASKS}, "labels", 'targets="bounding_boxes"'),
    ],
)
def test_targets_that_are_not_what_they_are_said_to_be_are_refused(y, targets, message):
    model = kgs.Augmented(identity((10, 12, 1)), make("RandomFlip"), targets)
    model.compile("sgd", lambda y_true, y_pred: keras.ops.mean(y_pred))
    with pytest.raises(ValueError, match=message):
        model.fit(MASKS.astype("float32"), y, verbose=0)


@pytest.mark.once
def test_bad_arguments_are_refused():
    inner = identity((10, 12, 1))
    for name, value in (("model", keras.layers.Dense(1)), ("augment", abs), ("targets", "masks")):
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            kgs.Augmented(**{"model": inner, "augment": make("RandomFlip"), name: value})
    model = kgs.Augmented(identity((10, 12, 3), flatten=True), make("MixUp"))
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy())
    with pytest.raises(ValueError, match="not class numbers"):
        model.fit(noise(), np.zeros(16, "float32"), verbose=0)


def test_a_call_in_training_augments_x_unless_y_would_have_to_follow():
    inner, x = identity((10, 12, 1)), noise()[..., :1]
    inverted = kgs.Augmented(inner, kgs.layers.RandomInvert((1, 1)))(x, training=True)
    np.testing.assert_allclose(numpy(inverted), 255 - x, atol=1e-3)
    for arguments in ((make("RandomFlip"), "segmentation_masks"), (make("MixUp"),)):
        with pytest.raises(ValueError, match="This call has no `y`"):
            kgs.Augmented(inner, *arguments)(x, training=True)


@pytest.mark.once
def test_the_signature_shows_the_arguments():
    assert list(inspect.signature(kgs.Augmented).parameters)[:3] == ["model", "augment", "targets"]


@pytest.mark.colab
@pytest.mark.skipif(BACKEND == "torch", reason="`model.export` needs torch_xla there")
def test_it_exports_after_fit_with_the_layers_that_are_always_on(tmp_path):
    import tensorflow as tf

    x = noise()[..., :1]
    for augment, expected in (([], x), ([make("CenterCrop")], x[:, 2:8, 2:10])):
        model = kgs.Augmented(
            identity(expected.shape[1:], flatten=True), [make("RandomInvert"), *augment]
        )
        model.compile(keras.optimizers.SGD(0.0), "mae")
        model.fit(x, np.zeros((16, 1), "float32"), verbose=0)
        model.export(tmp_path / str(len(augment)), verbose=False)
        loaded = tf.saved_model.load(tmp_path / str(len(augment)))
        np.testing.assert_allclose(loaded.serve(x[:3]), expected[:3].mean(axis=(1, 2)), atol=1e-3)


@pytest.mark.once
def test_the_box_format_and_the_mask_fill_reach_the_layers_and_are_saved():
    def shift(**options):
        return kgs.layers.RandomTranslation(0, (0.25, 0.25), **options)

    data = {"images": noise(), "segmentation_masks": np.ones((16, 10, 12), "uint8")}
    data["bounding_boxes"] = {
        "boxes": np.tile([2, 3, 7, 8], (16, 1, 1)),
        "labels": np.ones((16, 1)),
    }
    own, stack = shift(mask_fill_value=7), keras.Sequential([shift()])
    for augment, row in (
        ([shift(), shift()], [255] * 6 + [1] * 6),
        (kgs.layers.Pipeline([shift(), own]), [7] * 3 + [255] * 3 + [1] * 6),
        ([stack, kgs.layers.RandomChoice([shift()])], [255] * 6 + [1] * 6),
    ):
        options = {"bounding_box_format": "xyxy", "mask_fill_value": 255}
        model = kgs.Augmented(identity((10, 12, 3)), augment, **options)
        for each in (model, kgs.Augmented.from_config(model.get_config())):
            result = numpy(each.augment(data))
            assert result["segmentation_masks"][0, 0].tolist() == row
            np.testing.assert_allclose(result["bounding_boxes"]["boxes"][0, 0], [8, 3, 12, 8])
