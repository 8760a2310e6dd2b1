import inspect

import keras
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from tests.sources.helpers import on_cpu, stamp

pytestmark = [pytest.mark.once, pytest.mark.colab]


class Subclass(kgs.callbacks.SourceStats):
    def set_params(self, params):
        super().set_params(params)


@pytest.mark.parametrize("cls", [kgs.callbacks.SourceStats, Subclass])
def test_the_callback_moves_to_the_front(cls):
    before, stats, after = keras.callbacks.History(), cls(on_cpu(stamp)), keras.callbacks.History()
    callbacks = keras.callbacks.CallbackList([before, stats, after], epochs=1)
    assert callbacks.callbacks == [stats, before, after]
    assert before.params == after.params == {"epochs": 1}


def test_a_users_own_loop_needs_no_list():
    stats = kgs.callbacks.SourceStats(on_cpu(stamp))
    stats.set_params({"epochs": 1})
    assert stats.params == {"epochs": 1}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.callbacks", "self._members"),
        ("callback.set_params(params)", "(lambda: callback.set_params(params))()"),
    ],
    ids=["the list is renamed", "a helper makes the call"],
)
def test_a_change_in_keras_is_an_error(monkeypatch, old, new):
    module = inspect.getmodule(keras.callbacks.CallbackList)
    scope = {"__name__": module.__name__}
    source = inspect.getsource(module).replace("@keras_export", "# ")
    exec(source.replace(old, new), scope)
    monkeypatch.setattr(keras.callbacks, "CallbackList", scope["CallbackList"])
    with pytest.raises(KerasChangedError, match="no longer comes from a list"):
        keras.callbacks.CallbackList([kgs.callbacks.SourceStats(on_cpu(stamp))], epochs=1)
