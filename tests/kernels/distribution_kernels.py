"""One kernel in each language that draws from any distribution, and cases for all its branches."""

import hashlib
import math

import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key

KEY = make_key(seed=7, step=3, index=0, offset=0)
REALS = ("uniform64", "normal64", "exponential", "gamma", "beta")
NAMES = (*REALS, "poisson", "binomial", "integers", "categorical")

IN_RANGE = {
    "uniform64": [()],
    "normal64": [()],
    "exponential": [()],
    "gamma": [(x,) for x in (0.05, 0.5, 0.999, 1, 1.001, 2.5, 1e4, 1e14)],
    "beta": [(0.05, 0.5), (0.5, 0.5), (1, 1), (0.05, 5), (3, 0.6), (1, 3), (2, 5), (1e4, 3e4)],
    "poisson": [(x,) for x in (0.01, 1, 9.99, 10, 14.05, 26.01, 1000.5, 1e7, 1e15)],
    "binomial": [
        *[(1, 0.3), (10, 0.3), (19, 0.5), (20, 0.5), (23, 0.458), (100, 0.95), (1000, 0.3)],
        *[(10**4, 0.9), (10**9, 0.3), (10**9, 3e-9), (10**9, 1 - 2e-8), (10**15, 0.5)],
    ],
    "integers": [(0, 2), (-3, 4), (0, 3 * 2**30), (-(2**63), 2**62)],
    "categorical": [(0, 1, 0, 3, 0.001, 0)],
}
AT_THE_EDGE = {
    "gamma": [(1e-300,), (1e-3,), (1e300,)],
    "beta": [(1e-300, 3e-300), (1e-300, 1e300), (1e300, 1e-300), (1e300, 1e300), (0.05, 0.05)],
    "poisson": [(0,), (1e-300,)],
    "binomial": [(0, 0.5), (7, 0), (7, 1), (10**15, 1), (10**15, 1e-300)],
    "integers": [(5, 6), (-(2**63), 2**63 - 1)],
    "categorical": [(2,), (0, 0, 1e-300)],
}
_BAD = (-1e-9, math.nan, math.inf, -math.inf)
OUT_OF_RANGE = {
    "gamma": [(x,) for x in (*_BAD, 0)],
    "beta": [pair for x in (*_BAD, 0) for pair in ((x, 1), (1, x))],
    "poisson": [(x,) for x in (*_BAD, 2e15)],
    "binomial": [(n, 0.5) for n in (*_BAD, 2.5, 2e15)] + [(9, p) for p in (*_BAD, 1.000001)],
    "integers": [(3, 3), (4, 3)],
    "categorical": [(1, x) for x in _BAD] + [(0, 0), (1e308, 1e308)],
}


@cuda.jit
def in_numba(reals, counts, rows, draws, law, given, bounds, length, lane, key):
    row = cuda.grid(1)
    a, b = given[0], given[1]
    for draw in range(draws if row < rows else 0):
        if law == 0:
            reals[row, draw] = kgs.random.uniform64(key, row, draw, lane)
        elif law == 1:
            reals[row, draw] = kgs.random.normal64(key, row, draw, lane)
        elif law == 2:
            reals[row, draw] = kgs.random.exponential(key, row, draw, lane)
        elif law == 3:
            reals[row, draw] = kgs.random.gamma(key, row, draw, a, lane=lane)
        elif law == 4:
            reals[row, draw] = kgs.random.beta(key, row, draw, a, b, lane)
        elif law == 5:
            counts[row, draw] = kgs.random.poisson(key, row, draw, a, lane)
        elif law == 6:
            counts[row, draw] = kgs.random.binomial(key, row, draw, a, b, lane)
        elif law == 7:
            counts[row, draw] = kgs.random.integers(key, row, draw, bounds[0], bounds[1], lane)
        else:
            counts[row, draw] = kgs.random.categorical(key, row, draw, given[:length], lane)


in_c = kgs.CudaKernel(
    """
#include <kgs/random.cuh>
__global__ void in_c(double* reals, long long* counts, int rows, int draws, int law,
                     const double* given, const long long* bounds, int length, unsigned lane,
                     kgs::Key key) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  const double a = given[0], b = given[1];
  for (int draw = 0; row < rows && draw < draws; ++draw) {
    const int i = row * draws + draw;
    if (law == 0) reals[i] = kgs::uniform64(key, row, draw, lane);
    if (law == 1) reals[i] = kgs::normal64(key, row, draw, lane);
    if (law == 2) reals[i] = kgs::exponential(key, row, draw, lane);
    if (law == 3) reals[i] = kgs::gamma(key, row, draw, a, lane);
    if (law == 4) reals[i] = kgs::beta(key, row, draw, a, b, lane);
    if (law == 5) counts[i] = kgs::poisson(key, row, draw, a, lane);
    if (law == 6) counts[i] = kgs::binomial(key, row, draw, a, b, lane);
    if (law == 7) counts[i] = kgs::integers(key, row, draw, bounds[0], bounds[1], lane);
    if (law == 8) counts[i] = kgs::categorical(key, row, draw, given, length, lane);
  }
}
""",
    "in_c",
)


def each(cases):
    return [(name, given) for name in cases for given in cases[name]]


def arguments(name, given, rows, draws, lane=0, key=KEY, xp=np):
    outputs = xp.empty((rows, draws), "float64"), xp.empty((rows, draws), "int64")
    bounds = xp.asarray(given if name == "integers" else (0, 0), "int64")
    reals = xp.asarray([*map(float, given), 0, 0], "float64")
    return (*outputs, rows, draws, NAMES.index(name), reals, bounds, len(given), lane, key)


def sample(name, given, rows, draws, lane=0, key=KEY, kernel=in_numba, xp=np, **options):
    args = arguments(name, given, rows, draws, lane, key, xp)
    launch(kernel, args, rows=rows, **options)
    result = args[name not in REALS]
    return result if xp is np else result.get()


def digests(**options):
    """For each distribution, a hash of its values in all the cases."""
    hashes = {name: hashlib.sha256() for name in NAMES}
    far = {"lane": 2**31 + 5, "key": make_key(7, 3, 0, offset=2**40)}
    for name, given in each(IN_RANGE) + each(AT_THE_EDGE) + each(OUT_OF_RANGE):
        rows = 64 if given in IN_RANGE[name] else 2
        hashes[name].update(sample(name, given, rows, 16, **far, **options).tobytes())
    return {name: value.hexdigest()[:16] for name, value in hashes.items()}


FROZEN = {
    "uniform64": "25dc7ec1419cdeaa",
    "normal64": "f54355c8f3dba4f2",
    "exponential": "54920ecb4b25c009",
    "gamma": "1f8b7fc64614b354",
    "beta": "beda1734332365cb",
    "poisson": "810fa90a793742fc",
    "binomial": "4969a0e49d4bde15",
    "integers": "468bd6e747f01beb",
    "categorical": "7f1411994df35bd4",
}
