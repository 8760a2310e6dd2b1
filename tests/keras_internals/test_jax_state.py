"""Runs Keras's own JAX trainer with one name changed, as a later release might."""

import inspect
import re
import sys

import keras
import pytest

from keras_gpu_sources.keras_internals.errors import KerasChangedError
from tests.sources.helpers import linear, on_cpu, only_on, regression

pytestmark = [only_on("jax"), pytest.mark.colab]


def rename(monkeypatch, old, new):
    module = sys.modules["keras.src.backend.jax.trainer"]
    (trainer,) = (base for base in keras.Model.__mro__ if base.__module__ == module.__name__)
    changed, count = re.subn(rf"\b{old}\b", new, inspect.getsource(module))
    assert count
    scope = {"__name__": module.__name__}
    exec(changed, scope)
    for name, method in vars(scope[trainer.__name__]).items():
        if inspect.isfunction(method) and name != "__init__":
            monkeypatch.setattr(trainer, name, method)


def fails_at_step_1(batch):
    if batch.step == 1:
        raise ZeroDivisionError
    return regression(batch)


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
def test_a_trainer_that_renames_its_state_is_an_error(monkeypatch, method):
    rename(monkeypatch, "state", "carry")
    with pytest.raises(KerasChangedError, match=f"`{method}` no longer keeps .* in `state`"):
        getattr(linear(), method)(on_cpu(regression, 8, num_batches=2), verbose=0)


@pytest.mark.parametrize("name", ["_jax_state", "_jax_state_synced"])
def test_a_trainer_that_would_undo_the_rescue_of_the_weights_is_an_error(monkeypatch, name):
    rename(monkeypatch, name, "_renamed")
    model = linear()
    model._renamed = None
    with pytest.raises(KerasChangedError, match="no longer uses `_jax_state`") as caught:
        model.fit(on_cpu(fails_at_step_1, 8, num_batches=2), verbose=0)
    assert isinstance(caught.value.__context__, ZeroDivisionError)


def test_a_variable_that_keeps_its_value_elsewhere_is_an_error():
    class DropsTheName(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            del variable._value

    model = linear()
    variable, source = model.weights[0], on_cpu(regression, 8, num_batches=2, prefetch=0)
    with pytest.raises(KerasChangedError, match="no longer has `_value`"):
        model.fit(source, callbacks=[DropsTheName()], verbose=0)
