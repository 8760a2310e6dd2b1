"""Launches a Numba CUDA kernel on a GPU, with no copy, allocation or wait."""

import functools
import threading
import weakref
from typing import Any

import cupy
import numba
import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver

from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.cache import on_gpu
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.launch_checks import Dim3, LaunchShape
from keras_gpu_sources.kernels.numba import signatures

_signatures: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()
_config_lock = threading.Lock()


def launch(kernel: Any, args: tuple[Any, ...], shape: LaunchShape, stream: Any) -> None:
    name = kernel.py_func.__name__
    launch_checks.check_numba_count(kernel, args)
    device = cupy.cuda.runtime.getDevice()
    introduce(device)
    views = [_convert(name, arg, device) for arg in args]
    compiled, signature = _signatures.setdefault(kernel, set()), _signature(views)
    if signature in compiled:
        _call(kernel, views, shape, device, stream)
    else:
        workers.on_fresh_stack(
            functools.partial(_first_launch, kernel, views, shape, device, stream)
        )
        compiled.add(signature)


@functools.cache
def introduce(device: int) -> None:
    """Has Numba adopt the current device's context.

    numba-cuda 0.22 fails at that on any thread that has not made a `Device` of its own.
    """
    driver.Device(device)
    cuda.current_context()


def _call(kernel: Any, views: list[Any], shape: LaunchShape, device: int, stream: Any) -> None:
    chosen = on_gpu.to_launch(kernel)
    _configure(chosen, shape.grid, shape.block, shape.shared_memory, device, stream.ptr)(*views)


def _first_launch(
    kernel: Any, views: list[Any], shape: LaunchShape, device: int, stream: Any
) -> None:
    cupy.cuda.runtime.setDevice(device)
    if signatures.of(kernel):
        signatures.for_launch(kernel, tuple(map(kernel.typeof_pyval, views)))
    _call(kernel, views, shape, device, stream)


def _signature(views: Any) -> tuple[Any, ...]:
    return tuple(
        _signature(view) if type(view) is tuple else getattr(view, "_numba_type_", type(view))
        for view in views
    )


@functools.lru_cache(maxsize=256)
def _configure(
    kernel: Any, grid: Dim3, block: Dim3, shared_memory: int, device: int, stream: int
) -> Any:
    # Numba warns of any grid below 128 blocks, which is every batch of under 16,384 rows.
    # `warnings.catch_warnings` will not do here: it disturbs the filters of other threads.
    with _config_lock:
        setting = numba.config.CUDA_LOW_OCCUPANCY_WARNINGS
        numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
        try:
            return kernel[grid, block, cuda.external_stream(stream), shared_memory]
        finally:
            numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = setting


def _convert(kernel: str, value: Any, device: int) -> Any:
    if isinstance(value, cupy.ndarray):
        launch_checks.check_device(kernel, value, device)
        return _view(device, value.data.ptr, value.shape, value.strides, value.dtype)
    if isinstance(value, launch_checks.SCALARS):
        return value
    if isinstance(value, tuple):
        items = [_convert(kernel, item, device) for item in value]
        return launch_checks.tuple_of(type(value), items)
    if getattr(value, "__cuda_ndarray__", False):
        return value
    if isinstance(value, np.ndarray):
        raise launch_checks.host_array_on_gpu(kernel)
    raise launch_checks.unusable(kernel, value)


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
