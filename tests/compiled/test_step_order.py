"""The rules of which batch comes when hold inside the compiled loop too."""

import keras
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.sources.source import reader_of
from tests.compiled import routines
from tests.compiled.routines import HAS_LOOP, source, stamp
from tests.sources.helpers import BACKEND, StopAfter, recorder, trained_steps

pytestmark = [
    pytest.mark.colab,
    pytest.mark.skipif(not HAS_LOOP, reason="on torch the ordinary feed gives the order"),
]


@pytest.fixture(scope="module")
def shared():
    return recorder(steps_per_execution=2, jit_compile=BACKEND == "jax")


@pytest.fixture
def model(shared):
    trained_steps(shared)
    return shared


class Hooked(kgs.DeviceSource):
    def __init__(self, model, **options):
        super().__init__(batch_size=4, compiled=True, **options)
        self.model, self.events, self.shift = model, [], 0

    def generate(self, batch):
        return routines.filled(batch, batch.step + self.shift)

    def on_epoch_begin(self):
        self.events.append(("begin", self.epoch, trained_steps(self.model)))

    def on_epoch_end(self):
        self.events.append(("end", self.epoch, trained_steps(self.model)))
        self.shift += 100


def test_passes_resuming_and_a_pass_cut_short(model):
    data = source(stamp, num_batches=3)
    model.fit(data, epochs=2, validation_data=source(stamp, seed=2, num_batches=2), verbose=0)
    assert trained_steps(model) == [0, 1, 2, 3, 4, 5]
    model.fit(data, epochs=5, initial_epoch=4, callbacks=[StopAfter(1)], verbose=0)
    assert trained_steps(model) == [12, 13]
    model.fit(data, verbose=0)
    assert trained_steps(model) == [15, 16, 17]
    assert data.epoch == 6


def test_an_endless_source_goes_on_where_training_stopped(model):
    data = source(stamp, num_batches=None)
    model.fit(data, steps_per_epoch=2, epochs=2, verbose=0)
    model.fit(data, steps_per_epoch=4, callbacks=[StopAfter(1)], verbose=0)
    model.evaluate(data, steps=2, verbose=0)
    model.fit(data, steps_per_epoch=2, verbose=0)
    assert trained_steps(model) == list(range(8))


def test_hooks_fire_between_passes_even_within_an_execution(model):
    data = Hooked(model, num_batches=3)
    model.fit(data, steps_per_epoch=4, epochs=2, verbose=0)
    assert data.events == [
        ("begin", 0, []),
        ("end", 0, [0, 1, 2]),
        ("begin", 1, []),
        ("end", 1, [103, 104, 105]),
        ("begin", 2, []),
    ]
    assert trained_steps(model) == [206, 207]


def test_what_a_callback_changes_between_epochs_holds(model):
    data = Hooked(model, num_batches=None)
    stats = kgs.callbacks.SourceStats(data)

    def change(epoch, logs):
        data.shift, data.batch_size = 10, 6

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=change), stats]
    history = model.fit(data, steps_per_epoch=2, epochs=2, callbacks=callbacks, verbose=0).history
    assert trained_steps(model) == [0, 1, 12, 13]
    assert stats._meter.rows == 2 * 4 + 2 * 6
    assert 0 < history["data_wait"][1] < 1


def test_many_lengths_of_loop_do_not_each_compile():
    model = recorder(steps_per_execution=16, jit_compile=BACKEND == "jax")
    data = source(stamp, num_batches=11)
    model.fit(data, steps_per_epoch=48, verbose=0)
    assert trained_steps(model) == list(range(48))
    ((program,),) = [list(reader_of(data).runtime.keep("programs", dict).values())]
    assert program.loops[model.train_function][1] == {11, 5, 6, 8, 2, 1, 4}
