"""Moves an array of standard uniform or normal numbers to other bounds or moments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random.distributions import arrays
from keras_gpu_sources.kernels.random.distributions.arrays import Spread, Strides, place_of
from keras_gpu_sources.kernels.random.distributions.functions import fma, product, real

_UNIFORM, _NORMAL = 101, 102
CODES = {"uniform": _UNIFORM, "normal": _NORMAL}  # of their faults
RULES = {
    "uniform": "`low` must not be above `high`, and both must be finite in the dtype",
    "normal": "`stddev` must not be negative, and the results must be finite in the dtype",
}
_FURTHEST = 9.0  # standard deviations that a draw stays within


def are_allowed(method: str, a: np.ndarray, b: np.ndarray, dtype: str) -> bool:
    """`RULES`, for parameters on the host. If they hold, no draw can fail."""
    with np.errstate(over="ignore", invalid="ignore"):
        width = b - a if method == "uniform" else b
        reach = np.maximum(abs(a), abs(b)) if method == "uniform" else abs(a) + _FURTHEST * b
        return bool(np.all((width >= 0) & (width < np.inf) & (reach <= np.finfo(dtype).max)))


def rescale(
    method: str,
    out: Any,
    parameters: Sequence[Spread],
    faults: Any,
    launch: Callable[..., None],
    is_on_gpu: bool,
) -> None:
    """Changes the C-contiguous `out` in place. If a cell fails, `faults[0]` gets the code."""
    if out.size:
        each, limits = (
            arrays.CELLS_ON_GPU if is_on_gpu else arrays.CELLS_ON_CPU,
            np.finfo(out.dtype),
        )
        ends = float(limits.eps), float(limits.tiny), float(limits.max)
        args = out.reshape(-1), faults, CODES[method], each, *parameters[0], *parameters[1], *ends
        launch(rescale_cells, args, rows=-(-out.size // each))


@cached
@cuda.jit
def rescale_cells(
    out: Any,
    faults: Any,
    code: int,
    each: int,
    a: Any,
    a_runs: Strides,
    b: Any,
    b_runs: Strides,
    eps: float,
    tiny: float,
    largest: float,
) -> None:
    start = cuda.grid(1) * each
    own = out[start : start + each]
    for n in range(own.shape[0]):
        first = real(a[place_of(start + n, len(a), a_runs)])
        second = real(b[place_of(start + n, len(b), b_runs)])
        width = second - first if code == _UNIFORM else second
        x = fma(real(own[n]), width, first)
        if not (width >= 0 and abs(x) <= largest):
            faults[0] = code
        if code == _UNIFORM:  # rounding to the dtype must not reach either bound
            least = first + max(product(abs(first), eps), tiny)
            most = second - max(product(abs(second), eps), tiny)
            if least <= most:
                x = min(max(x, least), most)
        own[n] = x
