"""When a layer augments. These tests also fail if Keras moves what `layer_context` reads."""

import warnings

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.keras_internals import layer_context, layer_kinds
from tests.layers.helpers import BACKEND, numpy

pytestmark = pytest.mark.colab

X = np.zeros((2, 4, 4, 1), "float32")


def marker():
    """Turns 0 into 255 when it augments."""
    return kgs.layers.RandomInvert((1, 1))


def dense():
    return keras.layers.Dense(1, kernel_initializer="ones")


def augments(result):
    return bool(numpy(result).min() > 100)


class Custom(keras.Model):
    def __init__(self, augment):
        super().__init__()
        self.augment, self.dense = augment, dense()

    def call(self, x, training=None):
        return self.dense(self.augment(x))


class Hiding(Custom):
    def call(self, x):
        return self.dense(self.augment(x))


class BuiltLate(Custom):
    def build(self, input_shape):
        pass


class WithSibling(Custom):
    def call(self, x, training=None):
        x = self.dense(x, training=not training)
        return self.augment(x)


def frozen():
    model = keras.Sequential([marker(), dense()])
    model.trainable = False
    return model


WITH_WEIGHTS = {
    "sequential": lambda: keras.Sequential([marker(), dense()]),
    "frozen": frozen,
    "nested": lambda: keras.Sequential([keras.Sequential([marker()]), dense()]),
    "after resizing": lambda: keras.Sequential(
        [keras.layers.Resizing(4, 4), keras.Sequential([marker()]), dense()]
    ),
    "pipeline": lambda: keras.Sequential([kgs.layers.Pipeline([marker()]), dense()]),
    "pipeline of keras": lambda: keras.Sequential([keras.layers.Pipeline([marker()]), dense()]),
    "subclass": lambda: Custom(marker()),
    "subclass built late": lambda: BuiltLate(marker()),
    "subclass with a sibling told otherwise": lambda: WithSibling(marker()),
}
WITHOUT_WEIGHTS = {
    "alone": marker,
    "sequential": lambda: keras.Sequential([keras.layers.Rescaling(1.0), marker()]),
    "pipeline": lambda: kgs.layers.Pipeline([keras.Sequential([marker()])]),
    "pipeline of keras": lambda: keras.layers.Pipeline([marker()]),
    "normalizing": lambda: keras.Sequential([marker(), keras.layers.Normalization()]),
}


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_in_a_model_with_weights(name):
    model = WITH_WEIGHTS[name]()
    assert [
        augments(model(X, **options)) for options in ({}, {"training": True}, {"training": False})
    ] == [False, True, False]


@pytest.mark.parametrize("name", WITHOUT_WEIGHTS)
def test_with_no_weights(name):
    layer = WITHOUT_WEIGHTS[name]()
    assert [
        augments(layer(X, **options)) for options in ({}, {"training": True}, {"training": False})
    ] == [True, True, False]


@pytest.mark.parametrize("name", ["sequential", "subclass"])
@pytest.mark.parametrize("training", [None, False, True])
def test_calls_that_go_round_dunder_call(name, training):
    model, x = WITH_WEIGHTS[name](), keras.ops.convert_to_tensor(X)
    model(x)
    assert augments(model.call(x, training=training)) == bool(training)
    values = [
        [v.value for v in group]
        for group in (model.trainable_variables, model.non_trainable_variables)
    ]
    assert augments(model.stateless_call(*values, x, training=training)[0]) == bool(training)


def test_training_written_into_the_graph_is_obeyed():
    images = keras.Input(X.shape[1:])
    assert augments(keras.Model(images, dense()(marker()(images, training=True)))(X))


def test_a_layer_does_not_put_its_neighbours_into_training():
    stack = keras.Sequential(
        [kgs.layers.Pipeline([marker()]), marker(), marker(), keras.layers.Dropout(0.9)]
    )
    np.testing.assert_array_equal(numpy(stack(X)), X + 255)


def loss_in_fit(model, **options):
    model.compile(keras.optimizers.SGD(0.0), "mae", **options)
    return model.fit(X, X, verbose=0).history["loss"][0]


@pytest.mark.parametrize("name", ["nested", "subclass"])
def test_fit_augments_and_evaluate_does_not(name):
    model = WITH_WEIGHTS[name]()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert loss_in_fit(model) == 255
        assert model.evaluate(X, X, verbose=0) == 0


def test_a_call_that_hides_training_augments_in_fit_only():
    model = Hiding(marker())
    assert loss_in_fit(model) == 255
    assert model.evaluate(X, X, verbose=0) == 0


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
def test_under_torch_compile():
    import torch

    model = WITH_WEIGHTS["sequential"]()
    model(X)
    call = torch.compile(lambda x, **options: model(x, **options), backend="eager")
    x = torch.from_numpy(X)
    assert [augments(call(x)), augments(call(x, training=True))] == [False, True]


def test_a_changed_keras_raises_rather_than_guessing():
    with pytest.raises(RuntimeError, match="cannot tell whether a layer is training"):
        layer_context._given_training("__call__", {"self": None})


def test_keras_still_keeps_its_call_context_where_it_is_looked_for():
    class Probe(keras.Layer):
        def call(self, x):
            context = layer_context.global_state.get_global_attribute("current_call_ctx")
            self.is_entry = context.entry_layer is self
            return x

    probe = Probe()
    probe(X)
    assert probe.is_entry
    assert layer_kinds.is_keras_tensor_layer(keras.layers.ZeroPadding2D())
    assert len(layer_kinds.seed_states(keras.layers.Dropout(0.5))) == 1


class Weightless(keras.Model):
    def __init__(self):
        super().__init__()
        self.augment = marker()

    def call(self, x):
        return self.augment(x)


def test_predict_and_evaluate_do_not_augment_in_a_model_with_no_weights():
    model = Weightless()
    model.compile(loss="mae")
    assert not augments(model.predict(X, verbose=0))
    assert not augments(model.predict_on_batch(X))
    assert model.evaluate(X, X, verbose=0) == 0
    assert augments(model(X))


class OwnStep(keras.Model):
    """Reports how far apart two views from its encoder are."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def call(self, x):
        return self.encoder(x)

    def compare(self, x):
        return {"apart": keras.ops.mean(keras.ops.abs(self.encoder(x) - self.encoder(x)))}

    def train_step(self, *args):
        x = args[-1][0]
        if BACKEND != "jax":
            return self.compare(x)
        variables = self.trainable_variables + self.non_trainable_variables
        with keras.StatelessScope(zip(variables, [*args[0][0], *args[0][1]], strict=True)):
            return self.compare(x), args[0]


def functional(layer):
    images = keras.Input(X.shape[1:])
    return keras.Model(images, dense()(layer(images)))


@pytest.mark.parametrize("build", [lambda x: keras.Sequential([x, dense()]), Custom, functional])
def test_an_own_train_step_that_passes_no_training_gets_two_views(build):
    model = OwnStep(build(kgs.layers.RandomBrightness((0, 1), seed=0)))
    model(X)
    model.compile("sgd", "mae")
    assert model.fit(X, X, verbose=0).history["apart"][0] > 1
