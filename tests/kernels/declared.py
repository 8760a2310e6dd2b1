"""Functions with signatures, made when a test asks, so that it decides what `cuda.jit` is."""

import operator

import numpy as np
import pytest
from numba import cuda, float32, int32

ARGS = (np.zeros(7), np.float32([1, 2]), 0.1, 2**32 + 5)
EXPECTED = [np.float32(0.1), 5, 3, 2, np.float32(1 / 3), 1 / 3, 3]


def check_the_other_sign(run):
    """`run(kernel, args)` gives the first argument as the kernel left it."""
    signed = cuda.jit("void(float64[:], int8[:])")(lambda out, x: operator.setitem(out, 0, x[0]))
    with pytest.raises(TypeError, match=r"declared for .*\(int8.*array.view.*Received: .*uint8"):
        run(signed, (np.zeros(1), np.uint8([253])))
    assert run(signed, (np.zeros(1), np.uint8([253]).view(np.int8))) == -3


def kernel():
    @cuda.jit("int32(int32)", device=True)
    def half(n):
        return n / 2

    @cuda.jit(["float32(float32)", "float64(float64)"], device=True)
    def third(x):
        return x / 3

    @cuda.jit(float32(float32[:]), device=True)
    def last(table):
        return table[-1]

    @cuda.jit(int32(int32), device=True)
    def after_a_barrier(n):
        cuda.syncthreads()
        return n * 1.75

    @cuda.jit("void(float64[:], float32[::1], float32, int32)")
    def declared(out, table, x, n):
        out[0], out[1], out[2], out[3] = x, n, half(7.9), last(table)
        out[4], out[5], out[6] = third(table[0]), third(1.0), after_a_barrier(2.9)

    return declared
