"""Single operations that Numba lacks on one of its targets, or types differently on the two."""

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
