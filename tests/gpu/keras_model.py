"""The model of the hardware tests: stock Keras, on the active backend."""

import keras
import numpy as np
from keras import ops


class ReadsTwice(keras.Model):
    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds

    def call(self, x):
        first = ops.negative(x)
        work = ops.ones((1024, 1024)) * ops.cast(ops.max(first), "float32")
        for _ in range(self.rounds):
            work = ops.tanh(ops.matmul(work, work))
        # The condition always holds, but is known only when the work is done.
        return ops.negative(first), ops.where(ops.logical_not(work[0, 0] > 2), x, first)


class NotesAddresses(keras.Model):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def predict_step(self, *args):
        data = args[-1]  # on JAX the model's state comes first
        self.note(_address(data))
        return (ops.zeros(1), args[0][1]) if len(args) == 2 else ops.zeros(1)

    def call(self, x):
        return x


def _address(tensor):
    backend = keras.backend.backend()
    if backend == "torch":
        return tensor.data_ptr()
    if backend == "jax":
        return tensor.unsafe_buffer_pointer()
    if "CPU" in tensor.backing_device:
        return np.from_dlpack(tensor).ctypes.data
    import cupy
    import tensorflow as tf

    return cupy.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor)).data.ptr


class KerasModel:
    def __init__(self, kernel_rounds, model_rounds):
        self.name = keras.backend.backend()
        self.kernel_rounds = kernel_rounds
        self._model_rounds = model_rounds

    def address_of(self, tensor):
        return _address(tensor)

    def to_numpy(self, tensor):
        return ops.convert_to_numpy(tensor)

    def read_twice(self, source, slow=False, steps_per_execution=1):
        """All rows of a pass as the model read them at the start, and at the end, of each step."""
        model = ReadsTwice(self._model_rounds if slow else 0)
        model.compile(steps_per_execution=steps_per_execution)
        return list(model.predict(source, verbose=0))

    def addresses_read(self, source):
        """Where in memory each step's input was, once Keras had passed it to the model."""
        addresses = []
        model = NotesAddresses(lambda address: addresses.append(address))
        model.compile(run_eagerly=True)
        model.predict(source, verbose=0)
        return addresses
