"""Models with methods of their own in `Augmented`. `Detector` is built as KerasHub's are."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_gpu_sources as kgs
from tests.layers.helpers import BACKEND, noise, numpy

IMAGES = noise(4, 6, 8, 3)
BOXES = {"boxes": np.tile(np.float32([1, 2, 3, 5]), (4, 1, 1)), "labels": np.int32([[0], [1]] * 2)}
# What `shift` makes of them.
SHIFTED = np.roll(IMAGES, 2, axis=2), {**BOXES, "boxes": BOXES["boxes"] + np.float32([2, 0, 2, 0])}


def shift(box_format="xyxy"):
    options = {"fill_mode": "wrap", "interpolation": "nearest", "bounding_box_format": box_format}
    return kgs.layers.RandomTranslation(0, (0.25, 0.25), **options)


@keras.saving.register_keras_serializable("tests")
class Detector(keras.Model):
    """A Functional model that compiles itself, and whose preprocessor changes `x` and `y`."""

    bounding_box_format = "xyxy"

    def __init__(self, **kwargs):
        images = keras.Input((6, 8, 3))
        start = keras.initializers.RandomNormal(seed=0)
        head = keras.layers.Dense(4, kernel_initializer=start, activity_regularizer="l2")
        super().__init__(images, {"box": head(keras.layers.Flatten()(images))}, **kwargs)
        self.preprocessor = keras.layers.Rescaling(1 / 255)
        self.left_edge = keras.metrics.Mean(name="left_edge")
        self.compile()

    def compile(self, optimizer="sgd", box_loss="mae", **kwargs):
        super().compile(optimizer, {"box": box_loss}, metrics={"box": ["mse"]}, **kwargs)

    def preprocess_samples(self, x, y=None, sample_weight=None):
        if y is not None:
            y["boxes"] = y["boxes"] / 8
        return keras.utils.pack_x_y_sample_weight(self.preprocessor(x), y, sample_weight)

    def compute_loss(self, x, y, y_pred, sample_weight, **kwargs):
        weights = ops.cast(y["labels"][:, 0], "float32") + 1
        return super().compute_loss(x, {"box": y["boxes"][:, 0]}, y_pred, weights, **kwargs)

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.left_edge.update_state(y["boxes"][..., 0])
        return super().compute_metrics(x, {"box": y["boxes"][:, 0]}, y_pred, sample_weight)

    def predict_step(self, *args):
        outputs = super().predict_step(*args)
        if BACKEND == "jax":
            return self.decoded(outputs[0], args[-1]), outputs[1]
        return self.decoded(outputs, *args)

    def decoded(self, outputs, images):
        return {"boxes": outputs["box"] * 8, "brightest": ops.max(images, (1, 2, 3))}

    def get_config(self):
        return {"name": self.name}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


def ready(images, boxes):
    return images / 255, {**boxes, "boxes": boxes["boxes"] / 8}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-6, err_msg=name)


@pytest.mark.colab
@pytest.mark.filterwarnings("ignore:`compile..` was not called")  # of the detector itself
def test_a_task_trains_evaluates_predicts_and_reloads_as_it_does_by_itself(tmp_path):
    stock, trainer = Detector(), kgs.Augmented(Detector(), shift(), "bounding_boxes")
    for model in (stock, trainer):
        model.compile(keras.optimizers.Adam(0.01), box_loss="huber", jit_compile=BACKEND != "torch")
    options = {"epochs": 3, "shuffle": False, "verbose": 0}
    expected = stock.fit(*ready(*SHIFTED), validation_data=ready(IMAGES, BOXES), **options).history
    found = trainer.fit(IMAGES, BOXES, validation_data=(IMAGES, BOXES), **options).history
    assert_close(found, expected)
    assert (found["left_edge"], found["val_left_edge"]) == ([3 / 8] * 3, [1 / 8] * 3)

    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    assert_close(loaded.predict(IMAGES, verbose=0), stock.predict(IMAGES / 255, verbose=0))
    assert_close(
        loaded.fit(IMAGES, BOXES, **options).history, stock.fit(*ready(*SHIFTED), **options).history
    )


def test_a_loss_given_to_the_trainer_wins_and_the_model_keeps_its_own():
    detector = Detector()
    trainer = kgs.Augmented(detector, shift(), "bounding_boxes")
    trainer.compile("sgd", {"box": lambda y, y_pred: 0 * y_pred[:, 0] + 2})
    guesses = numpy(detector(IMAGES / 255))["box"]
    penalty = float(numpy(detector.losses[0]))
    weighted = np.abs(guesses - BOXES["boxes"][:, 0] / 8).mean(1) * [1, 2, 1, 2]
    logs = trainer.evaluate(IMAGES, BOXES, verbose=0, return_dict=True)
    assert logs["loss"] == pytest.approx(3 + penalty) and logs["left_edge"] == 1 / 8
    own = detector.evaluate(*ready(IMAGES, BOXES), verbose=0, return_dict=True)
    assert own["loss"] == pytest.approx(weighted.mean() + penalty)


@pytest.mark.once
def test_the_preprocessor_is_applied_once():
    detector = Detector()
    expected = numpy(detector(IMAGES / 255))
    for augment in (shift(), [shift(), detector.preprocessor]):
        assert_close(numpy(kgs.Augmented(detector, augment)(IMAGES)), expected)


def test_a_model_that_keeps_its_own_loss_tracker():
    class Tracks(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.tracker = keras.layers.Dense(1), keras.metrics.Mean(name="own")

        def call(self, x):
            return self.dense(x)

        def compute_loss(self, x, y, y_pred, sample_weight, training=True):
            loss = ops.mean(x) + 0 * ops.sum(y_pred) + (10 if training else 0)
            self.tracker.update_state(loss)
            return loss

        @property
        def metrics(self):
            return [self.tracker]

    trainer, black = kgs.Augmented(Tracks(), kgs.layers.RandomInvert((1, 1))), IMAGES * 0
    trainer.compile("sgd")
    history = trainer.fit(black, validation_data=(black,), verbose=0).history
    assert_close(history, {"loss": [265], "own": [265], "val_loss": [0], "val_own": [0]})


@pytest.mark.once
def test_what_would_go_wrong_unseen_is_refused():
    with pytest.raises(ValueError, match="reads boxes as 'xyxy'"):
        kgs.Augmented(Detector(), shift("yxyx"), "bounding_boxes")
    patched = keras.Sequential()
    patched.compute_loss = lambda *args, **kwargs: 0.0
    with pytest.raises(ValueError, match="Define it in the model's class"):
        kgs.Augmented(patched, shift())
