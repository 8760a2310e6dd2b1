"""Launches a CUDA C kernel on a GPU, through CuPy."""

import contextlib
import functools
from typing import Any

import cupy
import numpy as np

from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.c import parameters
from keras_gpu_sources.kernels.c.source import CudaKernel, require_no_variables, source_of
from keras_gpu_sources.kernels.launch_checks import LaunchShape


def launch(kernel: Any, args: tuple[Any, ...], shape: LaunchShape, stream: Any) -> None:
    described = [_describe(kernel.name, arg) for arg in args]
    function, declared = prepare(kernel)
    if declared is None:
        values = parameters.convert_undeclared(kernel.name, described)
    else:
        values = parameters.convert(kernel.name, declared, described)
    # CuPy passes a record by value only when it is an array of one element.
    values = [np.array([value]) if isinstance(value, np.void) else value for value in values]
    function(shape.grid, shape.block, tuple(values), shared_mem=shape.shared_memory, stream=stream)


@functools.lru_cache(maxsize=256)
def prepare(kernel: Any) -> tuple[Any, list[parameters.Parameter] | None]:
    """Returns the `RawKernel` to launch, and its parameters if they can be read."""
    source = source_of(kernel)
    if source is None:
        return kernel, None
    if source is kernel or "kgs/" in source.code or 'extern "C"' not in source.code:
        require_no_variables(kernel)
        return _compile(source, source is not kernel and kernel.enable_cooperative_groups)
    # The user's own object has settings, such as `jitify`, that cannot be read back from it.
    try:
        return kernel, _compile(source)[1]
    except TypeError:
        with contextlib.suppress(cupy.cuda.compiler.CompileException):
            kernel.compile()
            return kernel, None
        raise


def _compile(
    kernel: CudaKernel, is_cooperative: bool = False
) -> tuple[Any, list[parameters.Parameter]]:
    code, probe = parameters.with_probe(kernel.code, kernel.name)
    options = (*kernel.options, f"-I{parameters.INCLUDE}")
    module = cupy.RawModule(
        code=code,
        options=options,
        name_expressions=(kernel.name, probe),
        enable_cooperative_groups=is_cooperative,
    )
    try:
        declared = parameters.from_probe(module.get_function(probe).name)
    except cupy.cuda.compiler.CompileException as error:
        raise TypeError(f"Kernel `{kernel.name}` does not compile for a GPU.\n{error}") from None
    return module.get_function(kernel.name), declared


def _describe(kernel: str, value: Any) -> Any:
    if isinstance(value, cupy.ndarray):
        launch_checks.check_device(kernel, value, cupy.cuda.runtime.getDevice())
        is_whole = value.flags.c_contiguous or value.flags.f_contiguous
        return parameters.Buffer(value.data.ptr, value.dtype, is_whole)
    if getattr(value, "__cuda_ndarray__", False):
        pointer = value.__cuda_array_interface__["data"][0]
        is_whole = value.is_c_contiguous() or value.is_f_contiguous()
        return parameters.Buffer(pointer, value.dtype, is_whole)
    if isinstance(value, np.ndarray):
        raise launch_checks.host_array_on_gpu(kernel)
    return value
