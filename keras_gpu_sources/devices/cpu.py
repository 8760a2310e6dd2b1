"""The CPU as a device: NumPy arrays over pooled, aligned host memory."""

import contextlib
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_gpu_sources.devices.base import (
    Array,
    Device,
    Shape,
    as_host_array,
    format_bytes,
    is_on_gpu,
)

_ALIGNMENT = 64  # TensorFlow aborts the process on less, and JAX copies
_LARGE = 32 << 20


class _Memory:
    """What an array's `base` leads to, so that every view keeps the owner alive."""

    __slots__ = ("__array_interface__", "_owner")

    def __init__(self, owner: object, address: int, nbytes: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


def is_device_memory(base: object) -> bool:
    """Whether an array whose last `base` this is came from `CpuDevice.view`."""
    return isinstance(base, _Memory)


def _available_bytes() -> float:
    """What this process can still fill. Linux grants more, and then kills whoever uses it."""
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError):
        found = re.findall(r"(?:MemAvailable|SwapFree): *(\d+)", Path("/proc/meminfo").read_text())
        limits.append(1024 * sum(map(int, found)) or float("inf"))
    with contextlib.suppress(OSError, ValueError):  # a container's limit, or the word "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def require_room(
    nbytes: int, remedy: str = "Lower `batch_size` or `prefetch`, or use a smaller dtype."
) -> None:
    if nbytes >= _LARGE and nbytes > (available := _available_bytes()):
        raise MemoryError(
            f"An array of {format_bytes(nbytes)} does not fit in the {format_bytes(available)} of "
            f"host memory that is free. {remedy}"
        )


class CpuDevice(Device):
    xp = np

    def allocate(self, nbytes: int) -> tuple[object, int]:
        require_room(nbytes)
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        start = memory.ctypes.data
        return memory, start + -start % _ALIGNMENT

    def view(self, owner: object, address: int, shape: Shape, dtype: np.dtype) -> Array:
        memory = _Memory(owner, address, math.prod(shape) * dtype.itemsize or 1)
        return np.ndarray(shape, dtype, np.asarray(memory))

    def address_of(self, array: Array) -> int | None:
        if isinstance(array, np.ndarray) and array.flags.c_contiguous:
            return array.ctypes.data
        return None

    def adopt(self, value: Any) -> Array:
        if type(value) is np.ndarray:
            return value
        if is_on_gpu(value):
            raise TypeError(
                "This source runs on the CPU, but was given an array on a GPU, which would have to "
                "come back through the host. Make arrays with `batch.empty` or `batch.xp`, or give "
                f'the source device="cuda". Received: {type(value)}'
            )
        return as_host_array(value)

    def copy(self, target: Array, source: Array) -> None:
        np.copyto(target, source, casting="unsafe")

    def write(self, target: Array, fill: Callable[[np.ndarray], object]) -> None:
        fill(target)

    def fill_bytes(self, target: Array, byte: int) -> None:
        target.reshape(-1).view(np.uint8).fill(byte)

    def gather(self, target: Array, source: Array, rows: Array) -> None:
        if source.flags.c_contiguous and source.flags.aligned and source.dtype.isnative:
            # The rows are in range. With the default mode NumPy would gather into a temporary.
            np.take(source, rows, axis=0, out=target, mode="clip")
        else:  # `take` would copy the whole source first
            target[...] = source[rows]

    def keep(self, value: Any) -> Array:
        array = self.adopt(value)
        if not (array.flags.c_contiguous and array.dtype.isnative):
            require_room(array.nbytes)
        kept = np.asarray(array, array.dtype.newbyteorder("="), order="C").view()
        kept.flags.writeable = False
        return kept

    def keep_rows(self, value: Any) -> Array:
        return self.adopt(value)

    def to_host(self, array: Array) -> np.ndarray:
        return np.array(array)
