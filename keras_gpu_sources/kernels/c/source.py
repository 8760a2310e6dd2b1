"""Reads the source out of either kind of CUDA C kernel."""

from typing import Any

from keras_gpu_sources.kernels.cuda_c import CudaKernel


def is_raw_kernel(kernel: Any) -> bool:
    """Tells a `cupy.RawKernel` without importing CuPy."""
    return any(
        cls.__name__ == "RawKernel" and cls.__module__.startswith("cupy")
        for cls in type(kernel).__mro__
    )


def source_of(kernel: Any) -> CudaKernel | None:
    """Returns None for a kernel from a binary, from nvcc, or known only by its mangled name."""
    if isinstance(kernel, CudaKernel):
        return kernel
    if not kernel.code or kernel.backend != "nvrtc" or kernel.name.startswith("_Z"):
        return None
    return CudaKernel(kernel.code, kernel.name, options=kernel.options)


def require_source(kernel: Any) -> CudaKernel:
    source = source_of(kernel)
    if source is None:
        raise NotImplementedError(
            f"Kernel `{kernel.name}` can only run on a GPU, because it comes from a binary, from "
            "nvcc or from a name expression. Make it with kgs.CudaKernel(code, name)."
        )
    return source
