"""Launches a Numba CUDA kernel on a GPU, with no copy, allocation or wait."""

import functools
import warnings
from typing import Any

import cupy
import numpy as np
from numba import cuda

from keras_gpu_sources.kernels import arguments
from keras_gpu_sources.kernels.shapes import Dim3, LaunchShape


def launch(kernel: Any, args: tuple[Any, ...], shape: LaunchShape, stream: Any) -> None:
    name = kernel.py_func.__name__
    arguments.check_count(name, kernel.py_func.__code__.co_argcount, args)
    device = cupy.cuda.runtime.getDevice()
    views = [_convert(name, arg, device) for arg in args]
    _configure(kernel, shape.grid, shape.block, shape.shared_memory, device, stream.ptr)(*views)


@functools.lru_cache(maxsize=256)
def _configure(
    kernel: Any, grid: Dim3, block: Dim3, shared_memory: int, device: int, stream: int
) -> Any:
    # Numba warns of any grid below 128 blocks, which is every batch of under 16,384 rows.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        return kernel[grid, block, cuda.external_stream(stream), shared_memory]


def _convert(kernel: str, value: Any, device: int) -> Any:
    if isinstance(value, cupy.ndarray):
        arguments.check_device(kernel, value, device)
        return _view(device, value.data.ptr, value.shape, value.strides, value.dtype)
    if isinstance(value, arguments.SCALARS):
        return value
    if isinstance(value, tuple):
        items = [_convert(kernel, item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if getattr(value, "__cuda_ndarray__", False):
        return value
    if isinstance(value, np.ndarray):
        raise arguments.host_array_on_gpu(kernel)
    raise arguments.unusable(kernel, value)


@functools.lru_cache(maxsize=1024)
def _view(
    device: int, pointer: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
) -> Any:
    """Describes memory to Numba without owning it, so the pool sees when its array is dropped."""
    interface = {
        "version": 3,
        "data": (pointer, False),
        "shape": shape,
        "strides": strides,
        "typestr": dtype,
    }
    return cuda.from_cuda_array_interface(interface, sync=False)
