"""Halves, records, vectors, matches and extensions. tests/gpu has the GPU's side."""

import operator

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils
from numba.cuda.extending import intrinsic
from numba.extending import overload

from keras_gpu_sources.kernels.launch import launch
from tests.kernels import rarer_kernels

pytestmark = [pytest.mark.once, pytest.mark.colab]

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("name", rarer_kernels.launches())
def test_gives_what_was_worked_out(name):
    kernel, args, block, expected = rarer_kernels.launches()[name]
    launch(kernel, args, rows=1, block=block)
    np.testing.assert_array_equal(args[0], expected)


@cuda.jit
def copy(out, x):
    i = cuda.grid(1)
    if i < len(x):
        out[i] = x[i]


def test_every_half_converts_as_in_numpy():
    wide = np.zeros(2**16, np.float32)
    launch(copy, (wide, EVERY_HALF), rows=len(wide))
    np.testing.assert_array_equal(wide, EVERY_HALF)

    finite = np.sort(wide[np.isfinite(wide)]).astype(np.float64)
    ties = np.append((finite[1:] + finite[:-1]) / 2, [65520, 1e300, -np.inf, np.nan, -0.0, 1e-300])
    x = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    narrow = np.zeros(len(x), np.float16)
    launch(copy, (narrow, x), rows=len(x))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrow, x.astype(np.float16))
    assert (np.signbit(narrow) == np.signbit(x))[~np.isnan(x)].all()


def test_arithmetic_on_halves_is_numpys():
    @cuda.jit
    def kernel(out, a, b):
        i = cuda.grid(1)
        if i < len(a):
            out[0, i], out[1, i], out[2, i] = a[i] + b[i], a[i] * b[i] - a[i], a[i] / b[i]
            out[3, i], out[4, i] = a[i] <= b[i], cuda.fp16.hsqrt(a[i])

    a, b = EVERY_HALF, np.random.default_rng(0).permutation(EVERY_HALF)
    out = np.zeros((5, len(a)), np.float32)
    launch(kernel, (out, a, b), rows=len(a))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, np.array([a + b, a * b - a, a / b, a <= b, np.sqrt(a)]))


def test_another_unit_of_time_compiles_anew():
    out, day = np.zeros(1), np.datetime64("2020-01-01")
    for unit, expected in [("h", 2), ("D", 48)]:
        launch(rarer_kernels.dates, (out, day, np.timedelta64(2, unit)), rows=1, block=1)
        assert out[0] == expected


def test_the_active_lanes_are_those_on_the_same_branch():
    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        if i == 0:
            return
        if i % 2:
            out[i, 0] = cuda.activemask()
            out[i, 1] = cuda.shfl_sync(out[i, 0], i, 3)
        elif i % 4:
            out[i, 0] = cuda.activemask()
        out[i, 2] = cuda.activemask()

    out = np.zeros((40, 3), np.uint32)
    launch(kernel, (out,), rows=1, block=40)
    for i in range(1, 40):
        present = 0xFFFFFFFE if i < 32 else 0xFF
        branch = [0, 0xAAAAAAAA, 0x44444444, 0xAAAAAAAA][i % 4]
        assert out[i].tolist() == [branch & present, i % 2 * (i // 32 * 32 + 3), present]


def test_a_float_among_an_atomics_indices():
    kernel, x = cuda.jit(lambda x: print(cuda.atomic.add(x, (1, 0.9), 5))), np.zeros((2, 2))
    launch(kernel, (x,), rows=1, block=1)
    assert x.tolist() == [[0, 0], [5, 0]]


def test_a_vector_of_the_wrong_length():
    with pytest.raises(TypeError, match="float32x3 takes 3 numbers"):
        launch(cuda.jit(lambda: cuda.float32x3(1, 2)), (), rows=1)


def test_njit_code_keeps_the_cpus_own_method():
    launch(rarer_kernels.extended, (np.zeros(6), 3.0), rows=1, block=1)
    assert numba.njit(lambda x: x.enlarged())(3.0) == 30


def test_an_overload_for_any_device_calls_the_one_for_a_gpu_and_is_checked():
    def inner():
        raise NotImplementedError

    def outer(x, i):
        raise NotImplementedError

    overload(inner, target="cpu")(lambda: lambda: 1)
    overload(inner, target="cuda")(lambda: lambda: 2)
    overload(outer)(lambda x, i: lambda x, i: operator.setitem(x, i, inner()))
    kernel, x = cuda.jit(lambda x, i: outer(x, i)), np.zeros(2)
    launch(kernel, (x[:1], 0), rows=1, block=1)
    assert x[0] == 2
    with pytest.raises(IndexError):
        launch(kernel, (x[:1], 1), rows=1, block=1)


def in_ptx(builder):
    return builder.asm(ir.FunctionType(ir.IntType(32), []), "mov.u32 $0, %smid;", "=r", [], False)


def in_nvvm(builder):
    prototype, name = ir.FunctionType(ir.IntType(32), []), "llvm.nvvm.read.ptx.sreg.smid"
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [])


@pytest.mark.parametrize(("emit", "name"), [(in_ptx, "inline PTX"), (in_nvvm, "`llvm.nvvm.read")])
def test_an_intrinsic_that_only_a_gpu_can_run_is_named(emit, name):
    processor = intrinsic(lambda _: (types.int32(), lambda context, builder, *_: emit(builder)))
    helper = cuda.jit(device=True)(lambda: processor())
    with pytest.raises(NotImplementedError, match=f"uses {name}"):
        launch(cuda.jit(lambda x: operator.setitem(x, 0, helper())), (np.zeros(1),), rows=1)


@pytest.mark.cuda_extra
def test_a_type_that_only_numba_cuda_knows():
    pytest.importorskip("numba_cuda")
    from numba.cuda import extending

    class Money:
        pass

    class MoneyType(types.Type):
        pass

    money = MoneyType("Money")

    @extending.register_model(MoneyType)
    class Model(extending.core_models.StructModel):
        def __init__(self, manager, kind):
            super().__init__(manager, kind, [("cents", types.int64)])

    extending.type_callable(Money)(lambda context: lambda cents: money)
    extending.make_attribute_wrapper(MoneyType, "cents", "cents")
    extending.overload_method(MoneyType, "whole")(lambda self: lambda self: self.cents // 100)

    @extending.lower_builtin(Money, types.int64)
    def make(context, builder, signature, args):
        return cgutils.make_anonymous_struct(builder, args)

    @cuda.jit
    def kernel(out):
        price = Money(out[0])
        out[0], out[1] = price.whole(), price.cents

    out = np.array([1234, 0])
    launch(kernel, (out,), rows=1, block=1)
    assert out.tolist() == [12, 1234]
