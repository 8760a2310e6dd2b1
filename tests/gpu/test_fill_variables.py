"""`FillVariables` on a GPU."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_gpu_sources as kgs
from tests.gpu.keras_model import BACKEND
from tests.gpu.regression import COLUMNS, STEPS, assert_on_first_gpu, source_of

pytestmark = [pytest.mark.gpu, pytest.mark.framework_kernels]

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="is about TensorFlow's int32")
DTYPES = ["float32", "float16", "bool", "uint8", "int16", "uint16", "uint32"]
DTYPES += ["int64" if BACKEND == "tensorflow" else "int32"]
CELLS = 100


class AddsUp(keras.layers.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.cells = self.add_weight((CELLS,), "zeros", dtype, trainable=False, autocast=False)
        self.total = self.add_weight((), "zeros", trainable=False)

    def compute_output_shape(self, input_shape):
        return input_shape

    def call(self, x, training=False):
        if training:
            self.total.assign_add(ops.sum(ops.cast(self.cells, "float32")))
        return x


def filled_model(dtype, **options):
    """At step n the first n cells are 1. Returns the model, and the callback for it."""
    numbers = np.arange(CELLS)

    def routine(batch):
        return (batch.resident(numbers) < batch.step).astype(dtype)

    model = keras.Sequential([keras.Input((COLUMNS,)), AddsUp(dtype), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    source = kgs.DeviceSource(routine, batch_size=CELLS)
    return model, kgs.callbacks.FillVariables(source, model.layers[0].cells)


def check_fill(dtype, **options):
    (model, fill), source = filled_model(dtype, **options), source_of()
    model.fit(source, epochs=2, callbacks=[fill], verbose=0)
    assert_on_first_gpu(model, source)
    assert ops.convert_to_numpy(model.layers[0].total) == sum(range(2 * STEPS))
    return model.layers[0].cells


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_step_reads_its_own_batch(framework, dtype):
    assert framework.gpu_of(check_fill(dtype).value) == 0


@on_tensorflow
def test_an_int32_variable_is_refused_under_xla(framework):
    with pytest.raises(ValueError, match='Use dtype="int64"'):
        check_fill("int32")


@on_tensorflow
def test_an_int32_variable_works_without_xla_but_warns(framework):
    with pytest.warns(UserWarning, match='host and back. Use dtype="int64"'):
        check_fill("int32", jit_compile=False)
