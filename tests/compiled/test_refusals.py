"""What would freeze, or cannot be traced, is an error that says what to do."""

import itertools
import math

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.compiled import routines
from tests.compiled.routines import HAS_LOOP, filled, set_all, source
from tests.sources.helpers import BACKEND, recorder, trained_steps

traced = pytest.mark.skipif(not HAS_LOOP, reason="on torch the routine's Python runs at each step")
KEPT = np.zeros((8, 1), "float32")


@pytest.fixture(scope="module")
def model():
    return recorder(jit_compile=BACKEND == "jax")


def on_an_array(function):
    """A routine whose only fault is what `function` does."""

    def routine(batch):
        x, y = filled(batch, 1)
        function(x, batch)
        return x, y

    return routine


def assign(x, batch):
    x[...] = 1


NUMPY = {
    "operator": lambda x, batch: 2 * x,
    "method": lambda x, batch: x.sum(axis=1),
    "ufunc": lambda x, batch: np.sin(x),
    "function": lambda x, batch: np.concatenate([x, x]),
    "conversion": lambda x, batch: np.asarray(x),
    "assignment": assign,
    "mask": lambda x, batch: x[[0, 1]],
    "xp": lambda x, batch: batch.xp.sin(x),
}


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_arithmetic_points_to_keras_ops(model, name):
    with pytest.raises((TypeError, AttributeError), match=r"keras\.ops"):
        model.fit(source(on_an_array(NUMPY[name])), verbose=0)
    assert len(model.get_weights()) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, batch: batch.stream, "no `batch.stream`"),
        (lambda x, batch: batch.launch(set_all, KEPT, 1.0), "batch.resident"),
        (lambda x, batch: batch.launch(set_all, keras.ops.abs(x), 1.0), "read-only"),
        pytest.param(lambda x, batch: np.sin(keras.ops.abs(x)), "keras.ops", marks=traced),
        pytest.param(lambda x, batch: bool(batch.step), "`batch.step`", marks=traced),
        pytest.param(lambda x, batch: math.sin(batch.step + 1), "`batch.step`", marks=traced),
        pytest.param(lambda x, batch: np.float32(batch.seed), "`batch.seed`", marks=traced),
    ],
)
def test_other_refusals(model, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(source(on_an_array(function)), verbose=0)


def counting(use):
    counter = itertools.count()
    return lambda batch: use(batch, next(counter))


def with_ops(batch, count):
    x = keras.ops.multiply(filled(batch, batch.step)[0], 1 + 1e-6 * count)
    return x, x


@traced
@pytest.mark.colab
@pytest.mark.parametrize(
    "routine",
    [counting(filled), counting(with_ops), lambda batch: (np.random.rand(8, 1).astype("f"),) * 2],
    ids=["a kernel's number", "a constant of keras.ops", "a host array"],
)
def test_state_is_refused_before_any_step(model, routine):
    trained_steps(model)
    with pytest.raises(RuntimeError, match="would stay frozen"):
        model.fit(source(routine), verbose=0)
    assert trained_steps(model) == []
    with pytest.raises(kgs.CheckError, match="would stay frozen"):
        kgs.check(source(routine), replay=False)


@traced
def test_a_random_layer_is_refused_and_left_whole(model):
    flip = kgs.layers.RandomFlip(seed=1)

    def routine(batch):
        x = keras.ops.reshape(flip(batch.normal((batch.size, 1, 1, 1))), (-1, 1))
        return x, x

    with pytest.raises(RuntimeError, match="belongs in the model"):
        model.fit(source(routine), verbose=0)
    assert flip(np.ones((1, 1, 1, 1))).shape == (1, 1, 1, 1)


@traced
@pytest.mark.parametrize("use", [filled, with_ops])
@pytest.mark.parametrize("at", [0, 5])
def test_a_change_within_an_epoch_is_an_error(model, use, at):
    knob = [0]
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: knob.append(int(batch >= at))
    )
    with pytest.raises(RuntimeError, match="changed within an epoch"):
        model.fit(source(lambda batch: use(batch, knob[-1])), callbacks=[callback], verbose=0)
    assert len(model.get_weights()) == 2


@traced
def test_a_constant_of_keras_ops_may_change_between_passes(model):
    def routine(batch):
        x = keras.ops.multiply(filled(batch, batch.step)[0], 10.0**batch.epoch)
        return x, x

    trained_steps(model)
    model.fit(source(routine, num_batches=2), epochs=2, verbose=0)
    assert trained_steps(model) == [0, 1, 20, 30]


@traced
def test_a_traced_batch_that_differs_is_refused(model):
    def routine(batch):
        return filled(batch, 1.0 if isinstance(batch.step, int) else 2.0)

    with pytest.raises(RuntimeError, match=r"`x` of step 0 is not the same.*8 of 8 cells"):
        model.fit(source(routine), verbose=0)


@traced
@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (lambda batch: 2**-batch.step, TypeError, "one type"),
        (lambda batch: 2**62 * (1 + 4 * batch.step), OverflowError, "64-bit"),
    ],
)
def test_a_number_is_checked_at_every_step(model, value, error, message):
    def routine(batch):
        x = batch.empty((batch.size, 1))
        batch.launch(set_all, x, value(batch))
        return x, x

    with pytest.raises(error, match=message):
        model.fit(source(routine), verbose=0)


def test_an_array_does_not_last_into_the_next_step(model):
    kept = []

    def routine(batch):
        kept.append(batch.zeros((batch.size, 1)))
        batch.launch(set_all, kept[0], 1.0)
        return kept[0], kept[0]

    with pytest.raises(RuntimeError, match="after its routine returned"):
        model.fit(source(routine), verbose=0)


def test_the_checks_of_fit_apply(model):
    with pytest.raises(ValueError, match="gives no `y`"):
        model.fit(source(lambda batch: routines.stamp(batch)[0]), verbose=0)
    with pytest.raises(TypeError, match="`compiled` must be"):
        source(compiled="yes")
