"""The one way in: runs any kind of kernel on either device."""

from typing import Any

from keras_gpu_sources.kernels import pitfalls
from keras_gpu_sources.kernels.c import on_cpu
from keras_gpu_sources.kernels.c.source import CudaKernel, Stamps, is_raw_kernel, require_source
from keras_gpu_sources.kernels.cpu import runner
from keras_gpu_sources.kernels.launch_checks import MAX_SHARED_BYTES, LaunchShape, launch_shape
from keras_gpu_sources.kernels.numba import optional_cuda


def launch(
    kernel: Any,
    args: tuple[Any, ...],
    *,
    rows: int,
    grid: Any = None,
    block: Any = None,
    shared_memory: int = 0,
    stream: Any = None,
    stamps: Stamps | None = None,
) -> None:
    """Runs `kernel(*args)`, by default with at least one thread for each of `rows`.

    With no `stream` it runs on the CPU's cores, on NumPy arrays, and returns when it is done.
    With a CuPy stream, which must be current like its device, it only queues the work.
    No reference to an argument outlives the call. With no `stamps`, a CUDA C kernel's headers are
    read at each launch.
    """
    is_numba = is_numba_kernel(kernel)
    shape = shape_of(kernel, rows, grid, block, shared_memory, on_gpu=stream is not None)
    pitfalls.check(kernel, args, rows, grid, shape)
    stamps = stamps or Stamps()
    try:
        if is_numba:
            _launch_numba(kernel, args, shape, stream)
        elif stream is None:
            on_cpu.program(stamps.of(kernel, require_source(kernel))).launch(args, shape)
        else:
            from keras_gpu_sources.kernels.c import on_gpu

            own = stamps.of(kernel, kernel) if isinstance(kernel, CudaKernel) else kernel
            on_gpu.launch(own, args, shape, stream)
    except Exception:
        # The user may mend a header or a device function, and try again with the same objects.
        stamps.forget()
        if is_numba:
            pitfalls.forget(kernel)
        raise


def shape_of(
    kernel: Any,
    rows: int,
    grid: Any = None,
    block: Any = None,
    shared_memory: int = 0,
    on_gpu: bool = False,
) -> LaunchShape:
    limit = MAX_SHARED_BYTES
    if on_gpu and shared_memory and is_raw_kernel(kernel) and shared_memory > limit:
        limit = kernel.max_dynamic_shared_size_bytes  # A RawKernel can opt in to more.
    return launch_shape(rows, grid, block, shared_memory, limit)


def _launch_numba(kernel: Any, args: tuple[Any, ...], shape: LaunchShape, stream: Any) -> None:
    if stream is None:
        runner.launch(kernel, args, shape)
    else:
        optional_cuda.require()
        from keras_gpu_sources.kernels.gpu import numba_gpu

        numba_gpu.launch(kernel, args, shape, stream)


def name_of(kernel: Any) -> str:
    return kernel.py_func.__name__ if is_numba_kernel(kernel) else kernel.name


def is_numba_kernel(kernel: Any) -> bool:
    """False for a CUDA C kernel. Anything that is neither is an error."""
    home = type(kernel).__module__
    if home.startswith(("numba.cuda.", optional_cuda.__name__)) and hasattr(kernel, "py_func"):
        return True
    if isinstance(kernel, CudaKernel) or is_raw_kernel(kernel):
        return False
    if home.startswith("numba_cuda_mlir."):
        raise TypeError(
            "Kernels of numba-cuda-mlir are not supported: they cannot call `kgs.random`, nor run "
            "on the CPU. Write `from numba import cuda` in place of `from numba_cuda_mlir import "
            f"cuda`; the cu12 and cu13 extras bring numba-cuda for that. Received: {kernel!r}"
        )
    raise TypeError(
        "A kernel must be a @cuda.jit function, a cupy.RawKernel or a kgs.CudaKernel. Pass it "
        f"as it is, with no [grid, block]. Received: {kernel!r}"
    )
