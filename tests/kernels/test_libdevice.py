"""`numba.cuda.libdevice` on the CPU, against SciPy and exact fractions."""

import math
from fractions import Fraction

import numba
import numpy as np
import pytest
from numba import cuda
from numba.cuda import libdevice, libdevicefuncs
from scipy import special

from keras_gpu_sources.kernels.cpu import libdevice as on_cpu
from keras_gpu_sources.kernels.launch import launch

pytestmark = pytest.mark.once


def apply(name, *columns):
    function = getattr(libdevice, name)
    described = libdevicefuncs.functions[f"__nv_{name}"]
    kinds = libdevicefuncs.create_signature(*described)
    result = kinds.return_type
    is_pair = isinstance(result, numba.types.BaseTuple)
    columns = [np.asarray(x).astype(k.name) for x, k in zip(columns, kinds.args, strict=True)]

    def one(out, i, args):
        out[i] = function(*args)

    def two(out, i, args):
        out[i, 0], out[i, 1] = function(*args)

    kernel, rows = cuda.jit(two if is_pair else one), len(columns[0])
    out = np.zeros((rows, 2)) if is_pair else np.zeros(rows, result.name)
    for i, args in enumerate(zip(*columns, strict=True)):
        launch(kernel, (out, i, args), rows=1, block=1)
    return out


@pytest.mark.colab
def test_every_function_is_there():
    assert [name for name in libdevicefuncs.functions if not on_cpu.find(name[5:])] == []


TINY = np.logspace(-300, -1, 40)
UNIT = np.concatenate([TINY, np.linspace(0, 1, 41), 1 - np.logspace(-15, -2, 14), [-0.5, 2.5]])
WIDE = np.concatenate([np.linspace(-26, 40, 133), [-30, 1e5, 1e200, np.inf, np.nan]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reference", "x"),
    [
        ("erfinv", special.erfinv, np.append(UNIT, -UNIT)),
        ("erfcinv", special.erfcinv, np.append(UNIT, 2 - UNIT)),
        ("normcdfinv", special.ndtri, UNIT),
        ("erfcx", special.erfcx, WIDE),
        ("normcdf", special.ndtr, np.linspace(-20, 8, 57)),
        ("sinpi", lambda x: special.sindg(180 * x), np.arange(-20, 21) / 8),
        ("cospi", lambda x: special.cosdg(180 * x), np.arange(-20, 21) / 8),
        ("j1f", special.j1, np.arange(20) / 2),
        ("fast_exp10f", special.exp10, np.arange(-8, 9) / 4),
    ],
)
def test_special_functions(name, reference, x):
    result = apply(name, x)
    np.testing.assert_allclose(result, reference(x), rtol=1e-7 if result.dtype == "f4" else 1e-13)


@pytest.mark.colab
@pytest.mark.parametrize(
    ("name", "exact", "count"),
    [
        ("fadd_rd", lambda a, b: a + b, 2),
        ("ddiv_ru", lambda a, b: a / b, 2),
        ("fmaf_rz", lambda a, b, c: a * b + c, 3),
        ("double2float_ru", lambda a: a, 1),
        ("ll2float_rz", lambda a: a, 1),
    ],
)
def test_a_chosen_rounding(name, exact, count):
    columns = np.random.default_rng(0).normal(size=(count, 100)) * 1e12
    columns = columns.astype({"f": "f4", "d": "f8", "l": "i8"}[name[0]])
    for result, row in zip(apply(name, *columns), columns.T.tolist(), strict=True):
        value = exact(*map(Fraction, row))
        is_down = name.endswith("rd") or (name.endswith("rz") and value > 0)
        beyond = np.nextafter(result, result.dtype.type(np.inf if is_down else -np.inf))
        low, high = sorted(map(Fraction, (result.item(), beyond.item())))
        assert low <= value < high if is_down else low < value <= high
    assert 1 + np.float64(2.0**-60) == 1 == 1 - np.float64(2.0**-60)  # the mode has been put back


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("float2uint_ru", ([-3, 1.25, 1e20, math.nan],), [0, 2, -1, 0]),
        ("umul64hi", ([-1, 2**40], [-1, 2**30]), [-2, 64]),
        ("mul24", ([0xFFFFFF, 0x1000002], [5, 3]), [-5, 6]),
        ("urhadd", ([-1, 1], [-1, 2]), [-1, 2]),
        ("usad", ([-1], [1], [3]), [1]),
        ("hiloint2double", ([0x3FF00000], [-1]), [1 + (2**32 - 1) * 2.0**-52]),
        ("half2float", ([0x3C00, -0x4000],), [1, -2]),
        ("ilogbf", ([0, 10, 0.25],), [-(2**31), 3, -2]),
        ("remquo", ([29, -7], [3, 2]), [[-1, 2], [1, -4]]),
        ("jn", ([2], [0.0]), [0]),
    ],
)
def test_values_worked_out_by_hand(name, args, expected):
    assert apply(name, *args).tolist() == expected
