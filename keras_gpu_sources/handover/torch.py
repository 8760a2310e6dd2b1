"""Handing buffers to torch."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch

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


def _mark(number: int) -> Callable[[], object]:
    # torch drops a tensor while kernels that read it are still queued, and `record_stream` does
    # nothing for memory that is not its own.
    return torch.cuda.current_stream(number).record_event().synchronize


def _from_dlpack(array: Array) -> Tensor:
    if is_bfloat16(array):
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)


class TorchHandover(Handover):
    def default_device(self) -> DeviceName:
        device = keras.ops.zeros(()).device
        if device.type not in ("cpu", "cuda"):
            raise unsupported_device("torch", device)
        return DeviceName(device.type, device.index or 0)

    def require(self, device: DeviceName) -> None:
        gpus = [DeviceName("cuda", number) for number in range(torch.cuda.device_count())]
        if device not in (known := [DeviceName("cpu"), *gpus]):
            raise missing_device("torch", device, known)

    def distribution(self, model: Any, device: DeviceName | None) -> Placement | None:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return None
        replica = Replica(device or self.default_device(), torch.distributed.get_rank())
        return Placement((replica,), torch.distributed.get_world_size(), takes_uneven_shares=True)

    def import_arrays(self, arrays: list[Array], ready: Ready, device: DeviceName) -> list[Tensor]:
        with ready.ordered():
            return [_from_dlpack(array) for array in arrays]

    def fence(self, device: DeviceName) -> Fence | None:
        return functools.partial(_mark, device.number) if device.kind == "cuda" else None

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor.clone()

    def computing_on(self, device: DeviceName) -> Any:
        return keras.device(str(device))
