"""The distributions of `kgs.random` on one CPU thread, beside NumPy's `Generator`."""

import functools
import math
from collections.abc import Callable
from typing import Any
from unittest import mock

import numba
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from benchmarks.harness import Contender, Report
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key

CASES: dict[str, list[tuple[float, ...]]] = {
    "gamma": [(0.05,), (0.5,), (0.9,), (1.0,), (2.5,), (1e4,)],
    "beta": [(0.05, 0.05), (0.5, 0.5), (0.5, 3.0), (1.0, 3.0), (2.0, 5.0), (1e4, 1e4)],
    "poisson": [(0.1,), (3.0,), (10.0,), (100.0,), (1e7,)],
    "binomial": [(1, 0.3), (1000, 1e-4), (10, 0.3), (100, 0.35), (10**4, 0.3), (10**9, 0.3)],
}
# The mean and the variance.
MOMENTS: dict[str, Callable[..., tuple[float, float]]] = {
    "gamma": lambda shape: (shape, shape),
    "beta": lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    "poisson": lambda rate: (rate, rate),
    "binomial": lambda n, p: (n * p, n * p * (1 - p)),
}
_DRAWS_A_ROW = 1000


def kernel_for(name: str) -> Any:
    sample = getattr(kgs.random, name)

    @cuda.jit
    def draw_rows(out: Any, key: Any, given: tuple[float, ...]) -> None:
        row = cuda.grid(1)
        if row < out.shape[0]:
            for draw in range(out.shape[1]):
                out[row, draw] = sample(key, row, draw, *given)

    return draw_rows


def run(report: Report) -> None:
    shape = (4 if report.quick else 250, _DRAWS_A_ROW)
    rows = []
    # The CPU runner reads this at each launch.
    with mock.patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        for name, cases in CASES.items():
            kernel = kernel_for(name)
            for given in cases[:1] if report.quick else cases:
                title = f"{name}({', '.join(f'{x:g}' for x in given)})"
                if report.wants(title):
                    rows.append([title, *_race(report, title, name, given, kernel, shape)])
    header = ["", "NumPy, ns a number", "a kernel over NumPy", "`batch` over NumPy"]
    report.table("One thread", header, rows)


def _race(
    report: Report, title: str, name: str, given: tuple, kernel: Any, shape: tuple[int, int]
) -> list[str]:
    def routine(batch: kgs.Batch) -> Any:
        return getattr(batch, name)(shape, *given)

    def launched() -> np.ndarray:
        launch(kernel, (out, key, given), rows=len(out))
        return out

    def error(values: np.ndarray) -> float:
        """Of the mean, in standard errors."""
        mean, variance = MOMENTS[name](*given)
        return abs(values.mean(dtype=np.float64) - mean) / math.sqrt(variance / values.size)

    out = np.empty(shape)
    source = kgs.DeviceSource(routine, batch_size=shape[0], seed=0, device="cpu")
    key, generator = make_key(seed=0, step=0, index=0, offset=0), np.random.default_rng(0)
    runs = {
        "@cuda.jit": launched,
        "batch, hand-over included": functools.partial(source.at, 0),
        "NumPy": functools.partial(getattr(generator, name), *given, size=shape),
    }
    contenders = [Contender(label, work, tolerance=4.5) for label, work in runs.items()]
    *ours, numpy = report.race(f"{title}, {math.prod(shape)} numbers", contenders, error).values()
    nanoseconds = numpy.seconds / math.prod(shape) * 1e9
    return [f"{nanoseconds:.0f}", *(f"{timing.ratio_to(numpy):.2f}" for timing in ours)]
