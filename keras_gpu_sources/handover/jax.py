"""Handing buffers to JAX."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental
import jax.extend.core
import keras
import numpy as np

from keras_gpu_sources.devices import forks
from keras_gpu_sources.devices.base import Array, DeviceName, Ready
from keras_gpu_sources.devices.pool import Fence
from keras_gpu_sources.handover.base import (
    Handover,
    Placement,
    Replica,
    Tensor,
    missing_device,
    unsupported_device,
)

# It has moved from the second module to the first.
_CORE = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
_tick = jax.jit(lambda value: value + 1)


@functools.cache
def _devices() -> dict[DeviceName, Any]:
    cpus = jax.local_devices(backend="cpu") if _has_backend("cpu") else []
    gpus = jax.local_devices(backend="cuda") if _has_backend("cuda") else []
    return {DeviceName("cpu", number): cpu for number, cpu in enumerate(cpus)} | {
        DeviceName("cuda", gpu.local_hardware_id): gpu for gpu in gpus
    }


def _has_backend(name: str) -> bool:
    try:
        return bool(jax.local_devices(backend=name))
    except RuntimeError:
        return False


def _device_name(device: Any) -> DeviceName:
    for name, known in _devices().items():
        if known == device:
            return name
    raise unsupported_device("JAX", device)


@functools.cache
def _zero_on(device: DeviceName) -> Tensor:
    return jax.device_put(np.float32(0), _devices()[device])


def _mark(device: DeviceName) -> Callable[[], object]:
    # JAX drops a buffer once its last use is queued. A device runs its computations in order, so
    # when this tiny one is done, so are they. On the CPU that only keeps Python from running
    # dozens of steps ahead, each with a buffer of its own.
    return _tick(_zero_on(device)).block_until_ready


def _is_default(device: Any) -> bool:
    chosen = jax.config.jax_default_device  # a device, a platform's name, or None
    is_named = chosen is None or isinstance(chosen, str)
    return device == (jax.local_devices(backend=chosen)[0] if is_named else chosen)


def _uncommitted(tensor: Tensor) -> Tensor:
    """The same buffer, as an array that is not committed to its device.

    DLPack gives a committed one. That spreads to the model's variables, which start uncommitted,
    and each change makes JAX compile the step again. There is no public way to undo it.
    """
    try:
        return type(tensor)(tensor.aval, tensor.sharding, [tensor], committed=False)
    except (AttributeError, TypeError):
        warnings.warn(
            f"With JAX {jax.__version__} a source's batches make each step compile up to three "
            "times at the start. The results are the same. Upgrade keras_gpu_sources to avoid it.",
            stacklevel=2,
        )
        return tensor


def _joined_shape(parts: Sequence[Tensor], shares: int) -> tuple[int, ...]:
    first = parts[0]
    if first.ndim == 0 or any(part.shape != first.shape for part in parts):
        raise ValueError(
            "Under `keras.distribution` every output needs a batch axis, and the same shape on "
            f"each device. Received: shapes {[part.shape for part in parts]}"
        )
    return (first.shape[0] * shares, *first.shape[1:])


def _join(sharding: Any, shares: int, parts: Sequence[Tensor]) -> Tensor:
    shape = _joined_shape(parts, shares)
    return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))


class _LocalRows:
    """This process's rows of a batch that spans several, for Keras to join into a global array.

    Keras cuts out each device's rows. From a real array JAX would move them between devices;
    this answers with the part that was made there.
    """

    def __init__(self, shares: Sequence[int], parts: Sequence[Tensor]) -> None:
        by_share = dict(zip(shares, parts, strict=True))
        self._parts = [by_share[share] for share in sorted(by_share)]
        self.shape = _joined_shape(parts, len(by_share))
        self.dtype, self.ndim = parts[0].dtype, parts[0].ndim

    def __getitem__(self, index: tuple[slice, ...]) -> Tensor:
        return self._parts[(index[0].start or 0) * len(self._parts) // self.shape[0]]


class JaxHandover(Handover):
    def default_device(self) -> DeviceName:
        (device,) = jax.device_put(np.float32(0)).devices()
        return _device_name(device)

    def require(self, device: DeviceName) -> None:
        if device != DeviceName("cpu") and device not in _devices():
            raise missing_device("JAX", device, list(_devices()))

    def distribution(self, model: Any, device: DeviceName | None) -> Placement | None:
        distribution = keras.distribution.distribution()
        if distribution is None:
            return None
        sharding = distribution.get_data_layout((None,)).backend_layout
        size = sharding.mesh.size
        (rows,) = sharding.shard_shape((size,))
        local = sharding.addressable_devices_indices_map((size,))
        replicas = tuple(
            Replica(_device_name(owner), (index[0].start or 0) // rows)
            for owner, index in local.items()
        )
        shares = size // rows
        if model is None or sharding.is_fully_addressable:
            return Placement(replicas, shares, functools.partial(_join, sharding, shares))
        local_shares = [replica.share for replica in replicas]
        return Placement(replicas, shares, functools.partial(_LocalRows, local_shares))

    def dtype_for(self, dtype: np.dtype, device: DeviceName) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(dtype)

    def import_arrays(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Tensor]:
        if device.kind == "cpu":
            # This shares aligned host memory. It names no device unless it must, because an array
            # that is committed to the CPU would pull the whole step off the GPU.
            return jax.device_put(arrays, _devices()[device] if device.number else None)
        with ready.ordered():
            tensors = [jax.dlpack.from_dlpack(array) for array in arrays]
        # Away from the default device, only its being committed keeps an array where it is.
        return list(map(_uncommitted, tensors)) if _is_default(_devices()[device]) else tensors

    def import_for_step(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Any]:
        if device == ("cpu", 0) and jax.default_backend() == "cpu":
            return arrays  # which a jitted function shares too, at a tenth of `device_put`'s cost
        return self.import_arrays(arrays, ready, device)

    def fence(self, device: DeviceName) -> Fence | None:
        if device.kind == "cpu" and not device.number:
            device = self.default_device()
        if device.kind == "cpu" and forks.depth:
            # A fork lacks the thread that runs JAX's computations, so the mark would never pass.
            return None
        return functools.partial(_mark, device)

    def thread_settings(self) -> Callable[[], Any]:
        home = jax if hasattr(jax, "enable_x64") else jax.experimental  # before JAX 0.8
        return functools.partial(home.enable_x64, jax.config.jax_enable_x64)

    def batches_per_fence(self, device: DeviceName) -> int:
        # XLA records a library call anew for each address of the batch, and keeps 16 of them.
        return 3 if device.kind == "cuda" else super().batches_per_fence(device)

    def copy(self, tensor: Tensor) -> Tensor:
        return jax.numpy.copy(tensor)

    def current_trace(self) -> Any:
        return _CORE.get_opaque_trace_state(None)

    def computing_on(self, device: DeviceName) -> Any:
        return jax.default_device(_devices()[device])
