"""`kgs.ops.launch`, and the two ways to ask for a result."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_gpu_sources.compiled.launching import tensor_launch
from keras_gpu_sources.compiled.launching.tensor_launch import InOut, Out
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.ops.native import native

__all__ = ["InOut", "Out", "launch"]

if keras.config.backend() == "torch":
    from keras_gpu_sources.compiled.launching.torch_op import run
else:
    run = tensor_launch.run


@native.entry_point
def launch(
    kernel: Any,
    *args: Any,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    shared_memory: int = 0,
    threads_per_row: int = 1,
) -> tuple[Tensor, ...]:
    """Runs a Numba CUDA kernel, a `kgs.CudaKernel` or a `cupy.RawKernel` on backend tensors.

    It works eagerly and in a compiled step, on the framework's own device and stream. With no GPU
    the kernel is compiled for the CPU. It has no gradient, and cannot be exported.

    Args:
        kernel: The kernel.
        *args: Its arguments: `Out`, `InOut`, tensors, numbers, `draws.key()`, and for Numba tuples
            of these. A plain tensor is read-only, and one with no axes arrives as a number.
        grid: Blocks, in one to three dimensions. By default, enough for `threads_per_row`.
        block: Threads in a block, in one to three dimensions.
        shared_memory: Bytes of dynamic shared memory for each block.
        threads_per_row: The threads that the default grid has for each row of the first result.
            Unlike `grid`, it serves where the batch size is not known.

    Returns:
        A tensor for each `Out` and `InOut`, in their order.

    Examples:
        >>> from numba import cuda
        >>> @cuda.jit
        ... def scale(x, factor):
        ...     i = cuda.grid(1)
        ...     if i < x.shape[0]:
        ...         x[i] *= factor
        >>> (y,) = kgs.ops.launch(scale, kgs.ops.InOut(keras.ops.arange(3.0)), 10)
        >>> keras.ops.convert_to_numpy(y).tolist()
        [0.0, 10.0, 20.0]
    """
    return run(kernel, args, tensor_launch.Threads(grid, block, shared_memory, threads_per_row))
