"""Each function that a kernel can call gives the same on the CPU as in a GPU's build."""

import itertools
import math

import numpy as np
import pytest
from numba import cuda

from keras_gpu_sources.kernels.launch import launch

pytestmark = [pytest.mark.gpu, pytest.mark.once]

UNARY = """acos acosh asin asinh atan atanh ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor
gamma isfinite isinf isnan lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh trunc"""
BINARY = "atan2 copysign fmod hypot pow remainder"
HEAD = """
def table(out, x, y):
    i = cuda.grid(1)
    if i < len(x):
        a, b = x[i], y[i]"""
EXPRESSIONS = [
    *(f"math.{name}(a)" for name in UNARY.split()),
    *(f"math.{name}(a, b)" for name in BINARY.split()),
    *("abs(a)", "min(a, b)", "max(a, b)", "min(a, b, a)", "max(b, a, b)"),
    *("a / b", "a ** b", "a ** 2", "round(a, 3)", "round(a, 0)", "round(a, -1)", "bool(a)"),
    # The manual lists the rest of these two kinds as differing.
    *(f"{text} if abs(a) < 30 and abs(b) < 30 else 0" for text in ("a // b", "a % b")),
    *(f"{name}(a) if abs(a) < 1e3 else 0" for name in ("round", "int", "np.int16", "np.int64")),
]
VALUES = [0.3425, 2.675, -2.5, 0.5, 3, 25, -7, 0, 300.7, 3e9, math.nan, math.inf, -math.inf]


def kernel_of(expressions):
    lines = [f"        out[i, {n}] = {text}" for n, text in enumerate(expressions)]
    names = {"cuda": cuda, "math": math, "np": np}
    exec("\n".join([HEAD, *lines]), names)
    return cuda.jit(names["table"])


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-6), ("float64", 1e-13)])
def test_on_ordinary_and_odd_values(gpu, dtype, rtol):
    import cupy

    x, y = np.array(list(itertools.product(VALUES, repeat=2)), dtype).T.copy()
    kernel, on_cpu = kernel_of(EXPRESSIONS), np.zeros((len(x), len(EXPRESSIONS)))
    on_gpu = tuple(map(cupy.asarray, (on_cpu, x, y)))
    launch(kernel, on_gpu, rows=len(x), stream=cupy.cuda.Stream())
    launch(kernel, (on_cpu, x, y), rows=len(x))
    theirs = on_gpu[0].get()
    wrong = ~np.isclose(on_cpu, theirs, rtol=rtol, atol=1e-37, equal_nan=True)
    assert [
        f"{EXPRESSIONS[n]} for {x[i]}, {y[i]}: {on_cpu[i, n]}, and on a GPU {theirs[i, n]}"
        for i, n in np.argwhere(wrong)
    ] == []
