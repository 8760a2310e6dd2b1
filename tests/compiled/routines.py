"""Routines that work both ways, and models to train on them. `compiled=False` is the control."""

import keras
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND, KERAS, host

HAS_LOOP = BACKEND != "torch"


@cuda.jit
def generate(x, y, key, scale):
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = 0.0
        for j in range(x.shape[1]):
            x[i, j] = kgs.random.normal(key, i, j)
            total += (j + 1) * x[i, j]
        y[i, 0] = scale * total


@cuda.jit
def set_all(x, value):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(x.shape[1]):
            x[i, j] = value


@cuda.jit
def sign_of(labels, y):
    i = cuda.grid(1)
    if i < labels.shape[0]:
        labels[i] = y[i, 0] > 0


def simulate(batch, scale=1.0):
    x, y = batch.empty((batch.size, 3)), batch.empty((batch.size, 1))
    batch.launch(generate, x, y, batch.new_key(), scale)
    return x, y


def classify(batch):
    x, y = simulate(batch)
    labels = batch.empty(batch.size, "int32")
    batch.launch(sign_of, labels, y)
    return x, labels


def filled(batch, value):
    x = batch.empty((batch.size, 1))
    batch.launch(set_all, x, 1.0 * value)
    return x, x


def stamp(batch):
    return filled(batch, batch.step)


def source(routine=simulate, compiled=True, **options):
    options = {"batch_size": 8, "num_batches": 7, "seed": 1, **options}
    return kgs.DeviceSource(routine, compiled=compiled, **options)


def compile_model(model, loss="mse", each=3, optimizer="adam", **options):
    if BACKEND == "tensorflow":
        options = {"jit_compile": True, **options}
    each = 1 if BACKEND == "torch" and KERAS < (3, 16) else each
    model.compile(optimizer, loss, steps_per_execution=each, **options)
    return model


def dense(kind=keras.Sequential, outputs=1, **options):
    """One layer under plain descent, which compiles several times sooner than `mlp`."""
    keras.utils.set_random_seed(0)
    model = kind([keras.Input((3,)), keras.layers.Dense(outputs)])
    return compile_model(model, optimizer="sgd", **options)


def mlp(**options):
    """It has every kind of state: weights, an optimizer's moments, and a generator of seeds."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
    return compile_model(keras.Sequential([keras.Input((3,)), *layers]), **options)


def assert_alike(train):
    """`train(compiled)` gives a model, and whatever else is to be the same bit for bit."""
    (model, rest), (control, expected) = train(True), train(False)
    state = [host(list(m.weights + m.optimizer.variables)) for m in (model, control)]
    for got, want in zip(*state, strict=True):
        np.testing.assert_array_equal(got, want)
    assert rest == expected


class Keeper(keras.Model):
    """Writes down, inside the compiled step, the whole of the latest batch's inputs."""

    def __init__(self, example):
        super().__init__(autocast=False)
        self.scale = self.add_weight((), initializer="zeros")
        self.kept = [
            self.add_weight(x.shape, "zeros", dtype=x.dtype.name, trainable=False) for x in example
        ]

    def call(self, inputs):
        for variable, x in zip(self.kept, inputs, strict=True):
            variable.assign(x)
        return self.scale + keras.ops.zeros((keras.ops.shape(inputs[0])[0], 1))


def in_step(routine, steps=3):
    """The list of arrays that `routine` gives for its last step, as the compiled step sees it."""
    data = source(lambda batch: (routine(batch), batch.zeros((batch.size, 1))), num_batches=steps)
    model = compile_model(Keeper(host(data[0][0])), each=steps, optimizer="sgd")
    model.fit(data, verbose=0)
    return host(list(model.kept))
