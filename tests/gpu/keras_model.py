"""The model of the hardware tests, and what they ask of each framework's tensors."""

import functools

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax


def _copy(x):
    # On the stand-in torch can copy, but run no kernel. A compiler would drop a plain copy.
    return x.clone() if BACKEND == "torch" else ops.maximum(x, -1)


def _read_twice(x, rounds):
    first = _copy(x)
    if not rounds:
        return first, _copy(x)
    work = ops.ones((1024, 1024)) * ops.cast(ops.max(first), "float32")
    for _ in range(rounds):
        work = ops.tanh(ops.matmul(work, work))
    # The condition always holds, but is known only when the work is done.
    return first, ops.where(ops.logical_not(work[0, 0] > 2), x, -first)


@functools.cache
def _step(rounds):
    read = functools.partial(_read_twice, rounds=rounds)
    if BACKEND == "tensorflow":
        return tf.function(read, jit_compile=True, autograph=False)
    return jax.jit(read) if BACKEND == "jax" else read


class ReadsTwice(keras.Model):
    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds

    def call(self, x):
        return _read_twice(x, self.rounds)


class NotesAddresses(keras.Model):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def predict_step(self, *args):
        data = args[-1]  # on JAX the model's state comes first
        self.note(KerasModel.address_of(data))
        return (ops.zeros(1), args[0][1]) if len(args) == 2 else ops.zeros(1)

    def call(self, x):
        return x


class KerasModel:
    name = BACKEND

    def __init__(self, kernel_rounds, model_rounds):
        self.kernel_rounds = kernel_rounds
        self._model_rounds = model_rounds

    @staticmethod
    def gpu_of(tensor):
        """The number of the GPU that holds `tensor`, by the framework's own word, or None."""
        if BACKEND == "torch":
            return tensor.device.index if tensor.is_cuda else None
        if BACKEND == "jax":
            return tensor.device.id if tensor.device.platform == "gpu" else None
        device = tf.DeviceSpec.from_string(tf.convert_to_tensor(tensor).backing_device)
        return device.device_index if device.device_type == "GPU" else None

    @staticmethod
    def address_of(tensor):
        if BACKEND == "torch":
            return tensor.data_ptr()
        if BACKEND == "jax":
            return tensor.unsafe_buffer_pointer()
        if "CPU" in tensor.backing_device:
            return np.from_dlpack(tensor).ctypes.data
        import cupy

        return cupy.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor)).data.ptr

    @staticmethod
    def to_numpy(tensors):
        if BACKEND == "jax":
            return jax.device_get(tensors)  # with one wait for them all
        return keras.tree.map_structure(ops.convert_to_numpy, tensors)

    def queue_read(self, tensor):
        """A copy, which is made when the framework's stream gets that far."""
        return _step(0)(tensor)[0]

    def read_twice(self, source, slow=False, steps_per_execution=None):
        """All rows of a pass as they were at the start, and at the end, of each step.

        With `steps_per_execution` Keras's `predict` reads them. Otherwise a loop does that waits
        for no result until the end, as `predict` may, which would hide a missing fence.
        """
        rounds = self._model_rounds if slow else 0
        if steps_per_execution is None:
            reads = self.to_numpy([_step(rounds)(x) for x in source])
            return [np.concatenate(parts) for parts in zip(*reads, strict=True)]
        model = ReadsTwice(rounds)
        model.compile(steps_per_execution=steps_per_execution)
        return list(model.predict(source, verbose=0))

    def addresses_read(self, source):
        """Where in memory each step's input was, once Keras had passed it to the model."""
        addresses = []
        model = NotesAddresses(lambda address: addresses.append(address))
        model.compile(run_eagerly=True)
        model.predict(source, verbose=0)
        return addresses
