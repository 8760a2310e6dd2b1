"""One small problem from each kind of source, and the weights that NumPy trains on it."""

import contextlib

import keras
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from tests.gpu.keras_model import BACKEND, KerasModel

ROWS, COLUMNS, CLASSES, STEPS, EPOCHS, RATE = 24, 10, 3, 16, 3, 0.1
BATCH_BYTES = ROWS * COLUMNS * 4
KINDS = ("device", "array", "sample")


@cuda.jit
def generate(x, y, labels, key):
    i = cuda.grid(1)
    if i < x.shape[0]:
        total = np.float32(0)
        for j in range(x.shape[1]):
            x[i, j] = kgs.random.uniform(key, i, j) - np.float32(0.5)
            total += x[i, j]
        y[i, 0] = total
        labels[i] = (total > -0.4) + (total > 0.4)


def source_of(kind="device", labels=False, **options):
    """Its targets are the sums of the rows, or with `labels` their classes as int32."""
    options = {"batch_size": ROWS, "seed": 0, **options}

    def routine(batch):
        x, y = batch.empty((batch.size, COLUMNS)), batch.empty((batch.size, 1))
        classes = batch.empty(batch.size, "int32")
        batch.launch(generate, x, y, classes, batch.new_key())
        return x, classes if labels else y

    if kind == "device":
        return kgs.DeviceSource(routine, num_batches=STEPS, **options)
    x, y = map(np.concatenate, zip(*batches_of("device", labels, epochs=1), strict=True))
    if kind == "array":
        return kgs.ArraySource((x, y), shuffle=True, **options)
    return kgs.SampleSource(lambda i, rng: (x[i], y[i]), range(len(x)), shuffle=True, **options)


def batches_of(kind="device", labels=False, epochs=EPOCHS):
    """What that source makes on the CPU, as NumPy's arrays."""
    source = source_of(kind, labels, device="cpu")
    return KerasModel.to_numpy([source.at(step) for step in range(epochs * STEPS)])


class Stock(keras.utils.PyDataset):
    """The control: the same batches, given to Keras in the usual way."""

    def __init__(self, labels=False):
        super().__init__()
        self.batches = batches_of(labels=labels, epochs=1)

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return self.batches[index]


def dense(labels=False, **options):
    layer = keras.layers.Dense(CLASSES if labels else 1, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((COLUMNS,)), layer])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if labels else "mse"
    model.compile(keras.optimizers.SGD(RATE), loss, **options)
    return model


@contextlib.contextmanager
def full_precision():
    """From Ampere on, TensorFlow and JAX multiply float32 matrices in TF32 unless told not to."""
    if BACKEND == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
    elif BACKEND == "tensorflow":
        from tensorflow import config

        config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            config.experimental.enable_tensor_float_32_execution(True)
    else:
        yield


def assert_trained_as_by_numpy(model, batches, class_weight=None):
    labels = batches[0][1].dtype.kind == "i"
    kernel, bias = np.zeros((COLUMNS, CLASSES if labels else 1)), 0
    for x, y in batches:
        out = x @ kernel + bias
        if labels:
            slope = np.exp(out) / np.exp(out).sum(1, keepdims=True) - np.eye(CLASSES)[y]
            slope *= np.array([(class_weight or {}).get(label, 1) for label in y])[:, None]
        else:
            slope = 2 * (out - y)
        kernel, bias = kernel - RATE * x.T @ slope / len(x), bias - RATE * slope.mean(0)
    assert np.abs(kernel).max() > 0.1
    np.testing.assert_allclose(model.get_weights()[0], kernel, atol=1e-5)
    np.testing.assert_allclose(model.get_weights()[1], bias, atol=1e-5)


def assert_on_first_gpu(model, source):
    assert source.device == "cuda:0"
    assert {KerasModel.gpu_of(weight.value) for weight in model.trainable_weights} == {0}
