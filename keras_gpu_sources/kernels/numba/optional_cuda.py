"""`numba.cuda` for the package's own kernels, which run on the CPU even where it is broken."""

import types
from collections.abc import Callable
from typing import Any

from keras_gpu_sources.kernels.numba import versions


class CpuOnlyKernel:
    """What `cuda.jit` gives without `numba.cuda`. The CPU runner needs only the function."""

    def __init__(self, py_func: Callable[..., None]) -> None:
        self.py_func = py_func


def _import() -> tuple[Any, Exception | None]:
    try:
        from numba import cuda
    except Exception as error:  # versions that do not match fail in any way at all
        # The CPU runner reads `cuda.grid` and the like by name, so they need not exist.
        substitute = types.ModuleType("cuda")
        vars(substitute)["jit"] = CpuOnlyKernel
        return substitute, error
    return cuda, None


cuda, import_error = _import()


def require() -> None:
    """Raises unless `cuda` is the real one, which a GPU needs."""
    if import_error is not None:
        raise RuntimeError(
            f"{versions.import_advice()} On a GPU, `batch.uniform`, `batch.normal`, "
            "`batch.rng_states` and `class_weight` are such kernels too."
        ) from import_error
