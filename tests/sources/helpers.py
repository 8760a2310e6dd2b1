"""Small routines and models whose right results are known."""

import threading
import time

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs

BACKEND = keras.backend.backend()
KERAS = tuple(map(int, keras.__version__.split(".")[:2]))
RATE = 0.05


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"only for {', '.join(backends)}")


def once(*values, id=None):
    """A row of a table that runs on one backend, since another row stands for it on the rest."""
    return pytest.param(*values, marks=pytest.mark.once, id=id)


def host(tensors):
    return keras.tree.map_structure(lambda t: np.array(keras.ops.convert_to_numpy(t)), tensors)


def address(tensor):
    if BACKEND == "jax":
        return tensor.unsafe_buffer_pointer()
    return np.from_dlpack(tensor).ctypes.data


def on_cpu(routine, batch_size=4, **options):
    """A source for a routine that uses NumPy, so that the test also holds beside a GPU."""
    return kgs.DeviceSource(routine, batch_size=batch_size, device="cpu", **options)


def stamp(batch):
    """Every cell holds the step."""
    x, y = batch.empty((batch.size, 1)), batch.empty((batch.size, 1))
    x[...] = y[...] = batch.step
    return x, y


def rows_of(step, size=8):
    """A regression problem that NumPy makes, with no help from the package."""
    rng = np.random.default_rng(step)
    x = rng.normal(size=(size, 3)).astype("float32")
    y = (x @ [[1.0], [-2.0], [0.5]] + 0.1 * step).astype("float32")
    return x, y, rng.uniform(0.5, 2, size).astype("float32")


def regression(batch, parts=2):
    arrays = [rows[batch.offset : batch.offset + batch.size] for rows in rows_of(batch.step)]
    outputs = tuple(batch.empty(array.shape) for array in arrays[:parts])
    for output, array in zip(outputs, arrays, strict=False):
        output[...] = batch.xp.asarray(array)
    return outputs


def descend(batches):
    """The kernel and bias after plain gradient descent on the weighted mean squared error."""
    kernel, bias = np.zeros((3, 1)), np.zeros(1)
    for x, y, *weights in batches:
        gradient = 2 * (x @ kernel + bias - y) / len(x)
        if weights:
            gradient *= weights[0].reshape(-1, 1)
        kernel, bias = kernel - RATE * x.T @ gradient, bias - RATE * gradient.sum(0)
    return kernel, bias


def assert_trained_on(model, batches):
    for actual, expected in zip(model.get_weights(), descend(batches), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def compiled(model, loss="mse", **options):
    if BACKEND == "torch" and KERAS < (3, 16) and options.get("steps_per_execution", 1) > 1:
        pytest.skip("this Keras has no steps_per_execution on torch")
    model.compile(keras.optimizers.SGD(RATE), loss, **options)
    return model


def linear(**options):
    dense = keras.layers.Dense(1, kernel_initializer="zeros")
    return compiled(keras.Sequential([keras.Input((3,)), dense]), **options)


def identity(shape=(1,), **options):
    return compiled(keras.Sequential([keras.Input(shape), keras.layers.Identity()]), **options)


class Recorder(keras.layers.Layer):
    """Writes down, inside the compiled step, the first cell of each batch that it trains on."""

    def build(self, input_shape):
        self.scale = self.add_weight((), initializer="zeros")
        self.seen = self.add_weight((64,), keras.initializers.Constant(-1), trainable=False)

    def call(self, x, training=False):
        if training:
            self.seen.assign(keras.ops.concatenate([self.seen[1:], x[:1, 0]]))
        return x + 0 * self.scale


def recorder(**options):
    return compiled(keras.Sequential([keras.Input((1,)), Recorder()]), **options)


def trained_steps(model):
    """The steps that a `recorder` has trained on since this was last called."""
    seen = model.layers[0].seen
    steps = [int(step) for step in host(seen) if step >= 0]
    seen.assign(np.full(64, -1, "float32"))
    return steps


class StopAfter(keras.callbacks.Callback):
    def __init__(self, steps, error=None):
        super().__init__()
        self.left, self.error = steps, error

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if self.left == 0:
            if self.error:
                raise self.error
            self.model.stop_training = True


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def no_prefetch_thread():
    return not any(thread.name == "kgs-prefetch" for thread in threading.enumerate())
