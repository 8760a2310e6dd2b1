"""If a test here fails after an upgrade of Keras, see keras_internals/."""

import keras
import pytest

from keras_gpu_sources.fitting.epochs import Epoch
from keras_gpu_sources.keras_internals import epoch_iterator, keras_call
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import KerasCall
from keras_gpu_sources.sources.device_source import DeviceSource
from tests.sources.helpers import on_cpu, recorder, stamp

pytestmark = pytest.mark.colab


class Spy(DeviceSource):
    def __init__(self):
        super().__init__(stamp, batch_size=2, num_batches=4, device="cpu")
        self.calls = []


@pytest.fixture(autouse=True)
def spying(monkeypatch):
    def noting(reader, call, validation):
        if isinstance(reader.hooks, Spy) and not call.is_building:
            reader.hooks.calls.append(call)
        return Epoch(reader, call, validation)

    monkeypatch.setattr("keras_gpu_sources.sources.source.Epoch", noting)


def test_keras_takes_a_source_as_its_own_adapter():
    from keras.src.trainers.data_adapters import get_data_adapter

    source = on_cpu(stamp)
    assert get_data_adapter(source) is source, "Keras would now send batches through the host"


def test_the_calling_frames_tell_what_they_should():
    model, source, validation = recorder(), Spy(), Spy()
    model.fit(
        source,
        initial_epoch=3,
        epochs=5,
        class_weight={0: 2.0},
        validation_data=validation,
        validation_steps=2,
        verbose=0,
    )
    model.predict(source, steps=3, verbose=0)
    first, second, predict = source.calls
    assert (first.method, first.epoch, second.epoch, first.epochs) == ("fit", 3, 4, range(3, 5))
    assert (first.model, first.class_weight, first.validation_x) == (model, {0: 2.0}, validation)
    assert (predict.method, predict.data.steps) == ("predict", 3)
    assert [(call.method, call.data.steps) for call in validation.calls] == [("evaluate", 2)] * 2
    assert first.has_compiled_loss


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("_TRAINER", "keras.src.elsewhere", "not read by `fit`"),
        ("_BOUND_AFTER_BUILDING", {"fit": "renamed"}, "`fit` no longer has `renamed`"),
    ],
)
def test_a_change_in_keras_is_an_error_and_not_a_guess(monkeypatch, name, value, message):
    monkeypatch.setattr(keras_call, name, value)
    with pytest.raises(KerasChangedError, match=f"Keras {keras.__version__}.*{message}"):
        recorder().fit(on_cpu(stamp, num_batches=1), verbose=0)


def test_there_is_no_call_outside_keras():
    with pytest.raises(KerasChangedError):
        KerasCall.read(None, None)


def test_an_epoch_iterator_that_has_moved_is_an_error(monkeypatch):
    monkeypatch.setattr(epoch_iterator, "_EPOCH_ITERATOR", "keras.src.elsewhere")
    with pytest.raises(KerasChangedError, match="epoch iterator has moved"):
        recorder().fit(on_cpu(stamp, num_batches=1), verbose=0)


def test_a_model_with_no_loss_is_told_from_a_keras_with_no_such_name():
    inputs, source = keras.Input((1,)), Spy()
    model = keras.Model(inputs, 2 * inputs)
    model.predict(source, verbose=0)
    assert not source.calls[0].has_compiled_loss

    del model._compile_loss
    with pytest.raises(KerasChangedError, match="_compile_loss"):
        model.predict(source, verbose=0)
