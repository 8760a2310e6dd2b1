"""Kernels that fill a whole array from a distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random.distributions import continuous, counts, streams
from keras_gpu_sources.kernels.random.distributions.functions import exact, real, whole
from keras_gpu_sources.kernels.random.distributions.streams import Distribution, Stream, refuser
from keras_gpu_sources.kernels.random.keys import Key

# For each run of axes along which a parameter varies: the cells to one step along it, its length,
# and the parameter's values to one step.
Strides = tuple[tuple[int, int, int], ...]
Spread = tuple[Any, Strides]  # the values are a tuple or an array

# For each thread, which works out its row and a plain parameter's constants once for them all.
# A GPU wants many threads, and a CPU long loops.
CELLS_ON_GPU, CELLS_ON_CPU = 8, 256
_ONE_VALUE: Strides = ((1, 1, 0),)
_UNUSED: Spread = ((0.0,), _ONE_VALUE)

_SAMPLERS = {
    Distribution.UNIFORM64: lambda stream, a, b: streams.to_uniform(streams.words(stream, 0)[0]),
    Distribution.NORMAL64: lambda stream, a, b: continuous.to_normal(streams.words(stream, 0)[0]),
    Distribution.EXPONENTIAL: lambda stream, a, b: streams.to_exponential(
        streams.words(stream, 0)[0]
    ),
    Distribution.INTEGERS: lambda stream, a, b: counts.integers(stream, whole(a), whole(b)),
    Distribution.CATEGORICAL: lambda stream, a, b: counts.categorical(stream, a),
    Distribution.POISSON: lambda stream, a, b: counts.poisson(stream, real(a)),
    Distribution.BINOMIAL: lambda stream, a, b: counts.binomial(stream, real(a), real(b)),
    Distribution.GAMMA: lambda stream, a, b: continuous.gamma(stream, real(a)),
    Distribution.BETA: lambda stream, a, b: continuous.beta(stream, real(a), real(b)),
}
_OF_INTEGERS = (
    Distribution.INTEGERS,
    Distribution.CATEGORICAL,
    Distribution.POISSON,
    Distribution.BINOMIAL,
)
# Any other distribution fails with NaN.
_FAILURES = dict.fromkeys(_OF_INTEGERS, lambda k, a, b, least, most: not 0 <= k <= most) | {
    Distribution.INTEGERS: lambda k, a, b, least, most: (
        whole(a) >= whole(b) or not least <= k <= most
    )
}


def fill(
    distribution: Distribution,
    out: Any,
    key: Key,
    parameters: Sequence[Spread],
    faults: Any,
    launch: Callable[..., None],
    is_on_gpu: bool,
) -> None:
    """Sets cell `d` of each row of the C-contiguous `out` to draw `d` of that row.

    If a draw fails, `faults[0]` becomes `distribution + 1`.
    """
    if out.size:
        first, second = (*parameters, _UNUSED, _UNUSED)[:2]
        cells, draws = out.reshape(-1), out.size // out.shape[0]
        each = CELLS_ON_GPU if is_on_gpu else CELLS_ON_CPU
        args = (cells, faults, key, draws, each, *first, *second, *_ends(distribution, out.dtype))
        launch(KERNELS[distribution], args, rows=out.shape[0] * -(-draws // each))


def strides(own: Sequence[int], shape: Sequence[int]) -> Strides:
    """How a C-ordered parameter of the shape `own` is broadcast to `shape`."""
    runs: list[tuple[int, int, int]] = []
    cells = values = 1
    for own_length, length in zip(own[::-1], shape[::-1], strict=False):
        if own_length > 1 and runs and runs[-1][0] * runs[-1][1] == cells:
            runs[-1] = (runs[-1][0], runs[-1][1] * length, runs[-1][2])
        elif own_length > 1:
            runs.append((cells, length, values))
        cells, values = cells * length, values * own_length
    return tuple(runs) or _ONE_VALUE


def distribution_of(kernel: Any) -> Distribution | None:
    """The distribution, if `kernel` is one of this module's."""
    return next((distribution for distribution, own in KERNELS.items() if own is kernel), None)


def _ends(distribution: Distribution, dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest result. Rounding to float32 must not reach 0 or 1."""
    if distribution in _OF_INTEGERS:
        return np.int64(np.iinfo(dtype).min), np.int64(np.iinfo(dtype).max)
    limits = np.finfo(dtype)
    least = (
        float(limits.tiny) if distribution in (Distribution.GAMMA, Distribution.BETA) else -math.inf
    )
    return least, 1 - float(limits.epsneg) if distribution == Distribution.BETA else math.inf


@exact
def place_of(cell: int, count: int, runs: Strides) -> Any:
    """Which of a parameter's `count` values is the cell's."""
    place = np.int64(0)
    if count > 1:
        for cells, length, stride in runs:
            # Unsigned, because Python's rounding of a negative quotient takes time.
            place += np.int64(np.uint64(cell) // np.uint64(cells) % np.uint64(length)) * stride
    return place


def _make_kernel(distribution: Distribution) -> Any:
    sample, open_stream = exact(_SAMPLERS[distribution]), streams.opener(distribution)
    refuse = refuser(distribution, is_too_large=True)

    def clamped(stream: Stream, x: float, least: float, most: float) -> float:
        return least if x < least else most if x > most else x

    def fitted(stream: Stream, k: int, least: int, most: int) -> int:
        if least <= k <= most:
            return k
        refuse(stream, k, 0.0)
        return -1

    finish = exact(fitted if distribution in _OF_INTEGERS else clamped)
    has_failed, code = (
        exact(_FAILURES.get(distribution, lambda x, a, b, least, most: x != x)),
        distribution + 1,
    )

    @cached
    @cuda.jit
    def fill_distribution(
        out: Any,
        faults: Any,
        key: Key,
        draws: int,
        each: int,
        a: Any,
        a_runs: Strides,
        b: Any,
        b_runs: Strides,
        least: Any,
        most: Any,
    ) -> None:
        thread, threads_a_row = (
            cuda.grid(1),
            np.int64(np.uint64(draws + each - 1) // np.uint64(each)),
        )
        row = np.int64(np.uint64(thread) // np.uint64(threads_a_row))
        if row * draws < out.shape[0]:
            first = (thread - row * threads_a_row) * each
            start = row * draws + first
            own = out[start : start + min(each, draws - first)]  # whose indices need no checks
            for n in range(own.shape[0]):
                cell, stream = start + n, open_stream(key, row, first + n, 0)
                a_place, b_place = place_of(cell, len(a), a_runs), place_of(cell, len(b), b_runs)
                drawn = sample(stream, a[a_place], b[b_place])
                own[n] = finish(stream, drawn, least, most)
                if has_failed(drawn, a[a_place], b[b_place], least, most):
                    faults[0] = code

    return fill_distribution


KERNELS = {distribution: _make_kernel(distribution) for distribution in Distribution}
