"""The operations and functions that give the same bits on both of Numba's targets."""

import math
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic

_I64, _F64 = ir.IntType(64), ir.DoubleType()

# A caller's `fastmath` would otherwise be inherited, and be free to change the last bit.
exact = numba.njit(fastmath=False, forceinline=True, error_model="numpy")


def _fma(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(_F64, [_F64] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.fma.f64")
    return builder.call(function, operands)


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, args: _fma(builder, *args)


@intrinsic
def product(typing_context: Any, a: Any, b: Any) -> Any:
    """a * b, in a form that no compiler fuses with a later sum."""
    signature = types.float64(types.float64, types.float64)
    return signature, lambda context, builder, signature, args: _fma(builder, *args, _F64(0.0))


def polynomial(*coefficients: float) -> Any:
    """Returns an intrinsic that is this polynomial, with the highest power first.

    It uses Estrin's scheme, whose chain of operations is much shorter than Horner's.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms, power = [_F64(coefficient) for coefficient in reversed(coefficients)], args[0]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            odd_one = terms[-1:] if len(terms) % 2 else []
            terms = [_fma(builder, high, power, low) for low, high in pairs] + odd_one
            power = builder.fmul(power, power)
        return terms[0]

    return intrinsic(lambda typing_context, x: (types.float64(types.float64), codegen))


@intrinsic
def to_bits(typing_context: Any, x: Any) -> Any:
    signature = types.int64(types.float64)
    return signature, lambda context, builder, signature, args: builder.bitcast(args[0], _I64)


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    signature = types.float64(types.int64)
    return signature, lambda context, builder, signature, args: builder.bitcast(args[0], _F64)


@intrinsic
def real(typing_context: Any, x: Any) -> Any:
    """A parameter as float64, so that each sampler is compiled once."""
    if not isinstance(x, types.Integer | types.Float):
        raise errors.TypingError(f"A distribution's parameter must be a number. Received: {x}")
    return types.float64(types.float64), lambda context, builder, signature, args: args[0]


@intrinsic
def whole(typing_context: Any, x: Any) -> Any:
    """A bound of `integers`, as int64."""
    if not isinstance(x, types.Integer):
        raise errors.TypingError(f"`low` and `high` must be integers. Received: {x}")
    return types.int64(types.int64), lambda context, builder, signature, args: args[0]


@intrinsic
def upper_product(typing_context: Any, a: Any, b: Any) -> Any:
    """The top 64 bits of a * b, from 32-bit halves, since older GPUs have no 128-bit type."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halves(x: Any) -> tuple[Any, Any]:
            return builder.and_(x, _I64(2**32 - 1)), builder.lshr(x, _I64(32))

        (a0, a1), (b0, b1) = map(halves, args)
        middle, carry = halves(builder.add(builder.mul(a1, b0), halves(builder.mul(a0, b0))[1]))
        other_carry = halves(builder.add(builder.mul(a0, b1), middle))[1]
        return builder.add(builder.mul(a1, b1), builder.add(carry, other_carry))

    return types.uint64(types.uint64, types.uint64), codegen


_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2, _LN2_REST, _LOG2_E = 0.6931471805599453, 2.3190468138462996e-17, 1.4426950408889634
_ROUNDER = 1.5 * 2.0**52  # a sum with this has no fraction, and its low bits are the integer

# log((1 + s) / (1 - s)) = 2s + s**3 * _atanh_rest(s**2), to the last digit for |s| < 0.1716.
_atanh_rest = polynomial(*(2 / power for power in range(21, 1, -2)))
_exp_series = polynomial(*(1 / math.factorial(power) for power in range(13, -1, -1)))
# log(k!) less Stirling's formula is _stirling_rest(1 / k**2) / k, to 1e-16 from k = 16 on.
_stirling_rest = polynomial(1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


@exact
def log(x: float) -> float:
    """For a positive, normal `x`."""
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    return fma(exponent, _LN2, s * fma(square, _atanh_rest(square), 2.0))


@exact
def exp(x: float) -> float:
    """For an `x` of at most 0. It gives 0 in place of a number that is not normal."""
    if x < -708.0:
        return 0.0
    rounded = fma(x, _LOG2_E, _ROUNDER)
    exponent = rounded - _ROUNDER
    r = fma(exponent, -_LN2_REST, fma(exponent, -_LN2, x))
    return from_bits(to_bits(_exp_series(r)) + (to_bits(rounded) << 52))


@exact
def deviance(x: float, mean: float) -> float:
    """x * log(x / mean) + mean - x, with all its digits even where the terms nearly cancel."""
    gap = x - mean
    s = gap / (x + mean)
    if abs(s) < 0.1716:
        square = s * s
        return product(s, fma(x * square, _atanh_rest(square), gap))
    return fma(x, log(x / mean), -gap)


@exact
def poisson_mass(k: float, mean: float) -> tuple[float, float]:
    """Returns (e, w), where the probability of `k` is exp(-e) / sqrt(w).

    This is Loader's saddle-point form (2000). The usual one subtracts numbers of the size of
    k * log(k), and so loses a digit for each power of ten in the mean.
    """
    if k < 16.0:
        factorial = 1.0
        for factor in range(2, int(k) + 1):
            factorial *= factor
        return fma(-k, log(mean), mean), factorial * factorial
    inverse = 1.0 / k
    return fma(inverse, _stirling_rest(inverse * inverse), deviance(k, mean)), 2 * math.pi * k
