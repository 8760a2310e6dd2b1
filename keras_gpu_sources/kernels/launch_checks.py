"""Checks on a kernel's arguments that give the same verdict on every device."""

import enum
from collections.abc import Hashable
from typing import Any

import numpy as np

SCALARS = (int, float, complex, np.number, np.bool_, np.datetime64, np.void, enum.Enum)


def check_count(kernel: str, expected: int, args: tuple[Any, ...]) -> None:
    if len(args) != expected:
        raise TypeError(f"Kernel `{kernel}` takes {expected} arguments. Received: {len(args)}")


def check_numba_count(kernel: Any, args: tuple[Any, ...]) -> None:
    check_count(kernel.py_func.__name__, kernel.py_func.__code__.co_argcount, args)


def tuple_of(kind: Any, items: list[Any]) -> tuple[Any, ...]:
    """A tuple of the class `kind`, which may be a named tuple."""
    return kind(*items) if hasattr(kind, "_fields") else tuple(items)


def unusable(kernel: str, value: Any) -> TypeError:
    return TypeError(
        f"Kernel `{kernel}` takes numbers, records, keys, arrays on the source's device, and "
        "tuples of these. Make an array with batch.empty, or upload a constant one with "
        f"batch.resident. Received: {type(value).__module__}.{type(value).__qualname__}"
    )


def host_array_on_gpu(kernel: str) -> TypeError:
    return TypeError(
        f"Kernel `{kernel}` runs on a GPU and was given a NumPy array, which would be copied there "
        "and back at every launch. Pass batch.resident(array) for a constant, or make the array "
        "with batch.empty."
    )


def cooperative_in_step(kernel: str) -> NotImplementedError:
    return NotImplementedError(
        f"Kernel `{kernel}` needs a cooperative launch, which a compiled step and `kgs.ops.launch` "
        "cannot make. Split it into two kernels where it syncs the grid, or launch it with "
        "`batch.launch` in a source that is not compiled."
    )


def check_device(kernel: str, array: Any, device: int) -> None:
    """Refuses a CuPy array of another GPU: reading it would ruin the CUDA context for good."""
    if array.data.device_id != device and array.size:
        raise ValueError(
            f"Kernel `{kernel}` runs on GPU {device} and was given an array on GPU "
            f"{array.data.device_id}. batch.resident(host_array) gives each GPU its own copy."
        )


def host_signature(kernel: str, args: tuple[Any, ...]) -> Hashable:
    """Returns a key that differs wherever Numba's types would, at a fraction of their cost."""
    parts: list[Any] = []
    for value in args:
        kind = type(value)
        if isinstance(value, np.ndarray):
            flags = value.flags
            layout = flags.c_contiguous, flags.f_contiguous, flags.writeable, flags.aligned
            parts.append((kind, value.dtype, value.ndim, layout))
        elif kind is int:
            if not -(2**63) < value < 2**64:
                raise OverflowError(f"Kernel `{kernel}` takes 64-bit integers. Received: {value}")
            parts.append(value >= 2**63)
        elif isinstance(value, tuple):
            parts.append((kind, host_signature(kernel, value)))
        elif isinstance(value, np.void | np.datetime64 | np.timedelta64):
            parts.append(value.dtype)
        elif isinstance(value, SCALARS):
            parts.append(kind)
        else:
            raise unusable(kernel, value)
    return tuple(parts)
