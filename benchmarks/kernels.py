"""A CUDA kernel that the package runs on the CPU, beside the same work written for the CPU."""

import functools
import math
from statistics import NormalDist
from typing import Any

import numba
import numpy as np
from numba import cuda, float32

import keras_gpu_sources as kgs
from benchmarks import start_up
from benchmarks.harness import Contender, Report, gpu_name
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key

DATES, VOLATILITY = 64, 0.2
_DRIFT, _SPREAD = -(VOLATILITY**2) / DATES / 2, VOLATILITY / math.sqrt(DATES)


@cuda.jit
def asian_payoffs(paths: Any, payoffs: Any, key: Any) -> None:
    row = cuda.grid(1)
    if row < paths.shape[0]:
        log_price = total = float32(0)
        for date in range(paths.shape[1]):
            log_price += float32(_DRIFT) + float32(_SPREAD) * kgs.random.normal(key, row, date)
            paths[row, date] = math.exp(log_price)
            total += log_price
        payoffs[row] = max(math.exp(total / float32(DATES)) - float32(1), float32(0))


@numba.njit(parallel=True, error_model="numpy")
def by_hand(paths: Any, payoffs: Any, key: Any) -> tuple[Any, Any]:
    """The same, with no bounds checks."""
    for row in numba.prange(paths.shape[0]):
        log_price = total = float32(0)
        for date in range(paths.shape[1]):
            log_price += float32(_DRIFT) + float32(_SPREAD) * kgs.random.normal(key, row, date)
            paths[row, date] = math.exp(log_price)
            total += log_price
        payoffs[row] = max(math.exp(total / float32(DATES)) - float32(1), float32(0))
    return paths, payoffs


def simulate(batch: kgs.Batch) -> tuple[Any, Any]:
    paths, payoffs = batch.empty((batch.size, DATES)), batch.empty(batch.size)
    batch.launch(asian_payoffs, paths, payoffs, batch.new_key())
    return paths, payoffs


def run(report: Report) -> None:
    for rows in (256,) if report.quick else (4096, 65536):
        title = f"A Monte Carlo kernel: {rows} paths of {DATES} steps"
        if report.wants(title):
            _race(report, title, rows)
    start_up.run(report)


def _race(report: Report, title: str, rows: int) -> None:
    key = make_key(seed=0, step=0, index=0, offset=0)
    buffers = np.empty((rows, DATES), np.float32), np.empty(rows, np.float32)

    def launched() -> Any:
        buffers[1].fill(np.nan)  # or the check could pass on the other contender's results
        launch(asian_payoffs, (*buffers, key), rows=rows)
        return buffers

    def batch_on(device: str) -> Any:
        source = kgs.DeviceSource(simulate, batch_size=rows, seed=0, device=device)
        return functools.partial(source.at, 0)

    hand_written = functools.partial(by_hand, *buffers, key)
    expected = [array.copy() for array in hand_written()]
    standard_errors = (expected[1].mean() - _closed_form()) / expected[1].std() * math.sqrt(rows)
    if abs(standard_errors) > 4:
        raise AssertionError(f"The price is {standard_errors:.1f} standard errors off.")

    contenders = [
        Contender("@cuda.jit", launched),
        Contender("njit(parallel=True)", hand_written),
        Contender("source.at on the CPU, hand-over included", batch_on("cpu")),
    ]
    if gpu_name():
        name = "source.at on the GPU, hand-over included"
        contenders.append(Contender(name, batch_on("auto"), tolerance=1e-5))

    def error(result: Any) -> float:
        return np.max([np.abs(a - b).max() for a, b in zip(result, expected, strict=True)])

    report.race(title, contenders, error, unit="batch")


def _closed_form() -> float:
    """The price of a call on the geometric average, which is log-normal."""
    mean = _DRIFT * (DATES + 1) / 2
    spread = _SPREAD * math.sqrt((DATES + 1) * (2 * DATES + 1) / (6 * DATES))
    grown = math.exp(mean + spread**2 / 2)
    return grown * NormalDist().cdf(mean / spread + spread) - NormalDist().cdf(mean / spread)
