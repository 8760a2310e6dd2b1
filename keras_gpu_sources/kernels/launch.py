"""The one way in: runs any kind of kernel on either device."""

from typing import Any

from keras_gpu_sources.kernels.cpu import runner
from keras_gpu_sources.kernels.shapes import launch_shape


def launch(
    kernel: Any,
    args: tuple[Any, ...],
    *,
    rows: int,
    grid: Any = None,
    block: Any = None,
    shared_memory: int = 0,
    stream: Any = None,
) -> None:
    """Runs `kernel(*args)`, by default with at least one thread for each of `rows`.

    With no `stream` it runs on the CPU's cores, on NumPy arrays, and returns when it is done.
    With a CuPy stream, which must be current like its device, it only queues the work.
    No reference to an argument outlives the call.
    """
    if not is_numba_kernel(kernel):
        raise TypeError(
            "A kernel must be a @cuda.jit function, a cupy.RawKernel or a kgs.CudaKernel. "
            f"Received: {kernel!r}"
        )
    shape = launch_shape(rows, grid, block, shared_memory)
    if stream is None:
        runner.launch(kernel, args, shape)
    else:
        from keras_gpu_sources.kernels import numba_gpu

        numba_gpu.launch(kernel, args, shape, stream)


def is_numba_kernel(kernel: Any) -> bool:
    return type(kernel).__module__.startswith("numba.cuda.") and hasattr(kernel, "py_func")
