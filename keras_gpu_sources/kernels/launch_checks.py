"""Checks on a launch's shape and arguments that give the same verdict on every device."""

import enum
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

Dim3 = tuple[int, int, int]

DEFAULT_BLOCK = 128
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


class LaunchShape(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_memory: int
    # How many threads are expected to have work. A default grid is rounded up to whole blocks.
    busy_threads: int

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    @property
    def threads_per_block(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]


def launch_shape(
    rows: int, grid: Any, block: Any, shared_memory: Any, max_shared: int = MAX_SHARED_BYTES
) -> LaunchShape:
    """Fills in the defaults, which give at least one thread a row along x, and checks the rest."""
    block = (DEFAULT_BLOCK, 1, 1) if block is None else _dim3("block", block, _MAX_BLOCK)
    threads = block[0] * block[1] * block[2]
    if threads > MAX_THREADS:
        raise ValueError(
            f"A block holds at most {MAX_THREADS} threads; use a smaller block and a larger grid. "
            f"Received: block={block}"
        )

    if grid is None:
        grid = _dim3("grid", -(-rows // block[0]), _MAX_GRID)
        busy_threads = rows * block[1] * block[2]
    else:
        grid = _dim3("grid", grid, _MAX_GRID)
        busy_threads = grid[0] * grid[1] * grid[2] * threads

    if not hasattr(shared_memory, "__index__") or not 0 <= shared_memory <= max_shared:
        raise ValueError(
            f"`shared_memory` must be a whole number of bytes from 0 to {max_shared}. "
            f"Received: shared_memory={shared_memory!r}"
        )
    return LaunchShape(grid, block, operator.index(shared_memory), busy_threads)


def _dim3(name: str, value: Any, limits: Dim3) -> Dim3:
    sizes = value if isinstance(value, tuple | list) else (value,)
    try:
        x, y, z = *map(operator.index, sizes), *(1, 1)[len(sizes) - 1 :]
    except (TypeError, ValueError):
        raise TypeError(
            f"`{name}` must be an integer, or a tuple of one to three. Received: {name}={value!r}"
        ) from None
    if not (1 <= x <= limits[0] and 1 <= y <= limits[1] and 1 <= z <= limits[2]):
        raise ValueError(
            f"`{name}` must lie between (1, 1, 1) and CUDA's limit of {limits}. "
            f"Received: {name}={value!r}"
        )
    return x, y, z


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
