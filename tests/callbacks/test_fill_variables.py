import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import (
    BACKEND,
    Recorder,
    address,
    compiled,
    host,
    on_cpu,
    trained_steps,
)

DATA = np.zeros((3, 1), "float32")


class ReadsVariables(Recorder):
    def build(self, input_shape):
        super().build(input_shape)
        self.points = {
            "many": self.add_weight((5, 1), "zeros", trainable=False),
            "few": [self.add_weight((2,), "zeros", "int32", trainable=False)],
        }

    def call(self, x, training=False):
        few = keras.ops.cast(self.points["few"][0][1], "float32")
        return super().call(x + self.points["many"][4] + 100 * few, training)


def points(batch):
    many, few = batch.empty((5, 1)), batch.empty(2, "int32")
    many[:] = few[:] = batch.step
    return {"many": many, "few": (few,)}


def reader(**options):
    model = compiled(keras.Sequential([keras.Input((1,)), ReadsVariables()]), **options)
    return model, model.layers[0].points


def fit(model, *callbacks, **options):
    model.fit(DATA, DATA, batch_size=1, callbacks=list(callbacks), verbose=0, **options)


@pytest.mark.colab
@pytest.mark.parametrize("num_batches", [None, 2])
def test_each_step_sees_its_own_batch(num_batches):
    model, variables = reader(jit_compile=BACKEND != "torch")
    source = kgs.DeviceSource(points, batch_size=5, num_batches=num_batches)
    callback = kgs.callbacks.FillVariables(source, variables)
    fit(model, callback, epochs=2, validation_data=(DATA, DATA))
    fit(model, callback)
    fit(model, callback, initial_epoch=5, epochs=6)
    assert trained_steps(model) == [101 * step for step in (*range(9), 15, 16, 17)]
    assert host(variables["few"][0]).tolist() == [17, 17]


@pytest.mark.colab
def test_a_variable_gets_a_copy_and_not_the_pooled_buffer():
    pooled = set()

    def routine(batch):
        arrays = points(batch)
        pooled.add(arrays["many"].ctypes.data)
        return arrays

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            value = variables["many"].value
            read = {"tensorflow": "read_value", "torch": "detach"}.get(BACKEND)
            held.add(address(getattr(value, read)() if read else value))

    (model, variables), held = reader(), set()
    fit(model, kgs.callbacks.FillVariables(on_cpu(routine), variables), Watch())
    assert held and not held & pooled


def test_several_steps_an_execution_are_refused():
    model, variables = reader(steps_per_execution=2)
    with pytest.raises(ValueError, match="steps_per_execution=1"):
        fit(model, kgs.callbacks.FillVariables(on_cpu(points), variables))


@pytest.mark.once
def test_a_variable_of_another_model_is_refused():
    with pytest.raises(ValueError, match="does not own"):
        fit(reader()[0], kgs.callbacks.FillVariables(on_cpu(points), reader()[1]))


@pytest.mark.once
@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((4, 1), "float32"), r"float32 of shape \(5, 1\).*float32 of shape \(4, 1\)"),
        (np.zeros((5, 1), "int8"), "gives int8"),
        ((np.zeros((5, 1), "float32"),) * 2, "same structure"),
    ],
)
def test_a_batch_that_does_not_match_is_refused(array, message):
    model, variables = reader()
    with pytest.raises(ValueError, match=message):
        fit(model, kgs.callbacks.FillVariables(on_cpu(lambda batch: array), variables["many"]))


@pytest.mark.once
def test_bad_arguments():
    with pytest.raises(TypeError, match="Keras variable"):
        kgs.callbacks.FillVariables(on_cpu(points), [DATA])
    with pytest.raises(TypeError, match="must be a DeviceSource"):
        kgs.callbacks.FillVariables(DATA, reader()[1])


@pytest.mark.colab
@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_a_negative_step_count_means_all_the_data():
    model, variables = reader()
    callback = kgs.callbacks.FillVariables(on_cpu(points, num_batches=2), variables)
    fit(model, callback, steps_per_epoch=-1)
    assert trained_steps(model) == [0, 101, 202]
