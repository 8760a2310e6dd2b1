"""`ArraySource(compiled=True)` gathers and transforms inside the step, with the same batches."""

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.compiled.routines import HAS_LOOP, Keeper, assert_alike, compile_model, dense
from tests.sources.helpers import assert_trained_on, host, linear, rows_of

X = rows_of(0, size=21)[0]


@cuda.jit
def label(y, x, key):
    i = cuda.grid(1)
    if i < x.shape[0]:
        y[i, 0] = x[i, 0] - 2 * x[i, 1] + kgs.random.normal(key, i, 0)
        x[i, 2] += 1  # which must not reach the data


def labelled(batch, x):
    y = batch.empty((batch.size, 1))
    batch.launch(label, y, x, batch.new_key())
    return x, y


def source(compiled, data=X, **options):
    options = {"batch_size": 4, "shuffle": True, "seed": 1, "transform": labelled, **options}
    return kgs.ArraySource(data, compiled=compiled, **options)


def test_a_short_last_batch_validation_and_epochs_that_are_no_passes():
    def train(compiled):
        model, data = dense(), source(compiled)
        validation = source(compiled, X[:8], shuffle=False, seed=2)
        logs = [model.fit(data, epochs=2, validation_data=validation, verbose=0).history]
        logs += [model.fit(data, epochs=2, steps_per_epoch=9, verbose=0).history]
        return model, [*logs, data.epoch, model.predict(validation, verbose=0).tolist()]

    assert_alike(train)


def test_a_resumed_run_with_sampling_and_class_weight_trains_as_numpy_does():
    y = (X[:20, :1] > 0.8).astype("int64")
    options = {"data": (X[:20], y), "sampling": "balanced", "transform": None}
    model = linear(jit_compile=HAS_LOOP)
    model.fit(source(True, **options), initial_epoch=2, epochs=4, class_weight={1: 3}, verbose=0)
    batches = host([source(False, **options).at(step) for step in range(10, 20)])
    assert_trained_on(model, [(x, y, 1.0 + 2 * y) for x, y in batches])


@pytest.mark.filterwarnings("ignore:This source's float64")
def test_the_step_sees_each_dtype_and_layout():
    numbers = np.arange(36).reshape(12, 3)
    arrays = [numbers.astype(dtype) for dtype in ("u1", "i4", "i8", "f2", "f8", ">f4")]
    arrays += [numbers % 2 == 0, X[:12, ::-1], keras.ops.convert_to_tensor(X[:12])]
    data = source(True, (arrays, np.zeros((12, 1), "float32")), transform=None)
    last = host(data[2][0])
    model = compile_model(Keeper(last), optimizer="sgd")
    model.fit(data, verbose=0)
    for got, array in zip(host(list(model.kept)), arrays, strict=True):
        np.testing.assert_array_equal(got, np.array(host(array))[last[0][:, 0] // 3])


def test_keras_ops_may_label_the_rows():
    def summed(batch, rows):
        return rows["x"], keras.ops.sum(rows["x"], axis=1, keepdims=True)

    data = source(True, {"x": X[:20]}, transform=summed, shuffle=False)
    kgs.check(data)
    model = linear(jit_compile=HAS_LOOP)
    model.fit(data, verbose=0)
    assert_trained_on(model, [(x, x.sum(1, keepdims=True)) for x in np.split(X[:20], 5)])


@pytest.mark.once
def test_what_cannot_be_compiled_is_refused():
    with pytest.raises(ValueError, match="drop_nonfinite=True cannot be combined"):
        source(True, drop_nonfinite=True)
    with pytest.raises(ValueError, match="a batch may have 131072 rows"):
        source(True, np.zeros(2**18, "uint8"), batch_size=2**18)
    with pytest.raises(TypeError, match="no arithmetic of its own"):
        source(True, transform=lambda batch, x: 2 * x).at(0)
