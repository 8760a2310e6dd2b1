"""Handing buffers to TensorFlow."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_gpu_sources.devices.base import Array, DeviceName, Ready
from keras_gpu_sources.devices.pool import Fence
from keras_gpu_sources.handover.base import (
    Handover,
    Placement,
    Replica,
    Tensor,
    is_bfloat16,
    missing_device,
    unsupported_device,
)


class EagerDataset(tf.distribute.DistributedDataset):
    """Keras iterates over this type as it is. A `tf.data.Dataset` would go through the host."""

    def __init__(self, batches: Callable[[], Iterator[Any]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batches()
        except GeneratorExit:  # in a finaliser, where looking up `tf.errors` could swallow a Ctrl-C
            raise
        except tf.errors.OutOfRangeError as error:
            # Keras would take this for the end of the data, and go on to the next epoch.
            raise RuntimeError("The source's routine ran out of data.") from error


def cuda_numbers() -> list[int]:
    """CUDA's number for each of TensorFlow's GPU:0, GPU:1 and so on."""
    numbers = []
    for gpu in tf.config.get_visible_devices("GPU"):
        slices = tf.config.get_logical_device_configuration(gpu) or [None]
        numbers += [int(gpu.name.rsplit(":", 1)[1])] * len(slices)
    return numbers


def _device_name(name: str) -> DeviceName:
    spec = tf.DeviceSpec.from_string(name)
    number = spec.device_index or 0
    if spec.device_type == "CPU":
        return DeviceName("cpu", number)
    if spec.device_type != "GPU":
        raise unsupported_device("TensorFlow", name)
    _require_same_number(number, cuda_numbers()[number])
    return DeviceName("cuda", number)


def _require_same_number(tensorflow_number: int, cuda_number: int) -> None:
    if tensorflow_number != cuda_number:
        raise RuntimeError(
            f"TensorFlow's GPU:{tensorflow_number} is CUDA's cuda:{cuda_number}, but TensorFlow "
            f"would take memory on that card for GPU:{cuda_number}. Choose GPUs with the "
            "environment variable CUDA_VISIBLE_DEVICES, not with `tf.config`, and do not split a "
            "GPU into logical devices."
        )


def _sync(number: int) -> None:
    # TensorFlow drops a tensor while kernels that read it are still queued. It has no events in
    # Python, but this op waits for its compute stream, and for no other.
    with tf.device(f"GPU:{number}"):
        tf.raw_ops.SyncDevice()


class TensorFlowHandover(Handover):
    def default_device(self) -> DeviceName:
        with tf.init_scope():
            return _device_name(tf.add(0.0, 0.0).device)

    def require(self, device: DeviceName) -> None:
        cpus, gpus = len(tf.config.list_logical_devices("CPU")), cuda_numbers()
        known = [DeviceName("cpu", n) for n in range(cpus)] + [DeviceName("cuda", n) for n in gpus]
        if device not in known:
            raise missing_device("TensorFlow", device, known)
        if device.kind == "cuda":
            _require_same_number(gpus.index(device.number), device.number)

    def distribution(self, model: Any, device: DeviceName | None) -> Placement | None:
        strategy = tf.distribute.get_strategy() if model is None else model.distribute_strategy
        is_default = strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
        if is_default or (strategy.num_replicas_in_sync == 1 and device is not None):
            return None
        shares: list[int] = []
        strategy.experimental_distribute_values_from_function(
            lambda context: shares.append(context.replica_id_in_sync_group)
        )
        devices = map(_device_name, strategy.extended.worker_devices)
        replicas = tuple(map(Replica, devices, shares))
        if strategy.num_replicas_in_sync == 1:
            return Placement(replicas)

        def combine(parts: Sequence[Tensor]) -> Tensor:
            return strategy.experimental_distribute_values_from_function(
                lambda context: parts[shares.index(context.replica_id_in_sync_group)]
            )

        return Placement(replicas, strategy.num_replicas_in_sync, combine, takes_uneven_shares=True)

    def check_variable(self, variable: keras.Variable, model: keras.Model) -> None:
        if variable.dtype != "int32" or self.default_device().kind != "cuda":
            return
        cause = f"TensorFlow keeps the int32 variable {variable.path!r} in host memory"
        remedy = 'Use dtype="int64", for the variable and for the source\'s array.'
        if model.jit_compile:
            raise ValueError(f"{cause}, where a step that XLA compiles cannot read it. {remedy}")
        warnings.warn(f"{cause}, so each batch goes to the host and back. {remedy}", stacklevel=2)

    def placement_for_building(self, placement: Placement) -> Placement:
        # Keras would average the replicas' parts, which fails for bools and across processes.
        return Placement(placement.replicas[:1], placement.shares)

    def dtype_for(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        # TensorFlow keeps a function's int32 inputs in host memory, even on a GPU.
        return np.dtype(np.int64) if device.kind == "cuda" and dtype == np.int32 else dtype

    def import_arrays(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Tensor]:
        # TensorFlow's import waits for nothing, so it would read a half-written batch.
        ready.wait()
        # CuPy takes -1 to mean that the stream needs no ordering.
        options = {"stream": -1} if device.kind == "cuda" else {}
        tensors = []
        for array in arrays:
            bfloat16 = is_bfloat16(array)
            capsule = (array.view(np.int16) if bfloat16 else array).__dlpack__(**options)
            tensor = tf.experimental.dlpack.from_dlpack(capsule)
            if device.kind == "cpu" and device.number:  # DLPack knows one CPU only
                with tf.device(f"CPU:{device.number}"):
                    tensor = tf.identity(tensor)
            if bfloat16:
                with tf.device(tensor.device):
                    tensor = tf.bitcast(tensor, tf.bfloat16)
            tensors.append(tensor)
        return tensors

    def fence(self, device: DeviceName) -> Fence | None:
        return functools.partial(_sync, device.number) if device.kind == "cuda" else None

    def copy(self, tensor: Tensor) -> Tensor:
        with tf.device(tensor.device):
            # For many dtypes `DeepCopy` has no GPU kernel, and would go through the host.
            if tensor.dtype == tf.bool:
                return tf.logical_or(tensor, tensor)
            return tf.bitcast(tf.raw_ops.DeepCopy(x=tf.bitcast(tensor, tf.uint8)), tensor.dtype)

    def current_trace(self) -> Any:
        return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def computing_on(self, device: DeviceName) -> Any:
        return tf.device(f"{'GPU' if device.kind == 'cuda' else 'CPU'}:{device.number}")
