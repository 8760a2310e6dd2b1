"""Hooks and routines that read, change or run the model that they feed."""

import warnings

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.every_source import every_source, make
from tests.sources.helpers import (
    assert_trained_on,
    descend,
    host,
    linear,
    on_cpu,
    only_on,
    regression,
    rows_of,
)

BATCHES = [rows_of(step)[:2] for step in range(6)]
ONES = np.ones((1, 3), "float32")


class TouchesTheModel(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        _ = self.model  # which on JAX puts the values back into the variables


def counter(**options):
    """A model whose one weight rises by the learning rate at each step."""

    class Weight(keras.layers.Layer):
        def build(self, input_shape):
            self.weight = self.add_weight((), initializer="zeros")

        def call(self, x):
            return 0 * x + self.weight

    model = keras.Sequential([keras.Input((1,)), Weight()])
    model.compile(keras.optimizers.SGD(0.01), lambda y, predicted: -predicted, **options)
    return model


@pytest.mark.colab
@every_source
@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize(
    ("hook", "options", "expected"),
    [
        ("on_epoch_begin", {"epochs": 2}, 3 * 0.5 + 3 * 1.0),
        ("on_epoch_end", {"epochs": 2}, 3 * 0.01 + 3 * 0.5),
        ("on_epoch_end", {"epochs": 2, "callbacks": [TouchesTheModel()]}, 3 * 0.01 + 3 * 0.5),
        ("on_epoch_begin", {"steps_per_epoch": 6}, 3 * 0.5 + 3 * 1.0),
    ],
    ids=["begin", "end", "end, after a callback", "within an epoch"],
)
def test_a_hook_sets_the_learning_rate(cls, prefetch, hook, options, expected):
    model = counter()

    def set_rate(source):
        model.optimizer.learning_rate = 0.5 * (source.epoch + 1)

    source = make(type("Sets", (cls,), {hook: set_rate}), prefetch=prefetch)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(source, **options, verbose=0)
    assert host(model.optimizer.learning_rate) == 1.0
    assert model.get_weights()[0] == pytest.approx(expected)


@pytest.mark.colab
def test_a_routine_with_no_prefetch_sets_the_learning_rate():
    model = counter()

    def routine(batch):
        model.optimizer.learning_rate = float(batch.step)
        return batch.zeros((1, 1)), batch.zeros((1, 1))

    model.fit(on_cpu(routine, num_batches=3, prefetch=0), epochs=2, verbose=0)
    assert model.get_weights()[0] == 0 + 1 + 2 + 3 + 4 + 5


USES = {
    "predict": lambda model: model.predict(ONES, verbose=0),
    "predict_on_batch": lambda model: model.predict_on_batch(ONES),
    "predict a source": lambda model: model.predict(on_cpu(lambda b: ONES), steps=1, verbose=0),
    "call": lambda model: host(model(ONES)),
}


def prediction_after(steps):
    kernel, bias = descend(BATCHES[:steps])
    return ONES @ kernel + bias


@pytest.fixture(scope="module")
def shared_linear():
    return linear()


@pytest.mark.colab
@pytest.mark.parametrize("callbacks", [[], [TouchesTheModel()]], ids=["alone", "with a callback"])
@pytest.mark.parametrize("use", USES)
def test_a_routine_with_no_prefetch_runs_the_model(shared_linear, use, callbacks):
    model, seen = shared_linear, {}
    model.set_weights([0 * weight for weight in model.get_weights()])

    def routine(batch):
        seen[batch.step] = USES[use](model)
        return regression(batch)

    source = on_cpu(routine, 8, num_batches=3, prefetch=0)
    model.fit(source, epochs=2, callbacks=callbacks, verbose=0)
    assert_trained_on(model, BATCHES)
    for step in range(6):
        np.testing.assert_allclose(seen[step], prediction_after(step), atol=1e-5)
    source.epoch = 0
    errors = [x @ descend(BATCHES)[0] + descend(BATCHES)[1] - y for x, y in BATCHES[:3]]
    assert model.evaluate(source, verbose=0) == pytest.approx(np.mean(np.square(errors)), rel=1e-4)
    assert model.predict(source, verbose=0).shape == (24, 1)
    assert_trained_on(model, BATCHES)


@pytest.mark.colab
def test_hooks_run_the_model_in_spite_of_prefetch():
    model, seen = linear(), []

    class Predicts(kgs.DeviceSource):
        def on_epoch_begin(self):
            seen.append(model.predict(ONES, verbose=0))

        on_epoch_end = on_epoch_begin

    model.fit(Predicts(regression, batch_size=8, num_batches=3), epochs=2, verbose=0)
    assert_trained_on(model, BATCHES)
    np.testing.assert_allclose(seen, list(map(prediction_after, (0, 3, 3, 6))), atol=1e-5)


@pytest.mark.colab
@only_on("jax")
class TestWithPrefetch:
    @staticmethod
    def while_the_step_has_them(model, work):
        """A routine that does `work` at step 4, which is made after the first has been trained."""

        def routine(batch):
            if batch.step == 4:
                work(model)
            return regression(batch)

        return on_cpu(routine, 8, num_batches=6, prefetch=1)

    @pytest.mark.parametrize("use", ["call", "predict"])
    def test_using_the_model_is_an_error_that_keeps_the_weights(self, use):
        model = linear()
        with pytest.raises(RuntimeError, match="Pass prefetch=0"):
            model.fit(self.while_the_step_has_them(model, USES[use]), verbose=0)
        assert_trained_on(model, BATCHES[:4])

    def test_so_is_predict_for_the_first_batch(self):
        model = linear()
        source = on_cpu(lambda b: (USES["predict"](model), regression(b))[1], 8, num_batches=6)
        with pytest.raises(RuntimeError, match="Pass prefetch=0"):
            model.fit(source, verbose=0)
        assert_trained_on(model, [])

    def test_an_assignment_that_would_be_lost_is_refused(self):
        model = linear()
        source = self.while_the_step_has_them(model, lambda m: m.optimizer._learning_rate.assign(1))
        with pytest.raises(RuntimeError, match=r"learning_rate.*had no effect.*prefetch=0"):
            model.fit(source, verbose=0)
        assert np.isfinite(model.get_weights()[0]).all()
