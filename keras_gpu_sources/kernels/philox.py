"""Philox4x32-10 and its float32 transforms, as LLVM code that both Numba targets accept.

Every bit is frozen, and `include/kgs/random.cuh` must give the same. So the transforms use only
operations that IEEE 754 fixes to the last bit: `log`, `sqrt` and division differ between libm,
libdevice and `fastmath`. Each multiply-add is an explicit FMA, which leaves a compiler none to
fuse or split.

This is LLVM and not Python because Numba widens 32-bit arithmetic, and has no FMA on the CPU.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic

from keras_gpu_sources.kernels.keys import Key

_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()

# Polynomials, highest power first. With t the two-sided tail probability of a normal z,
# x = 1 - t and w = -log2(1 - x * x), the ratio z / x is a smooth function of w.
_MINUS_LOG2 = (  # -log2(1 + r) / r, for 1 + r in [sqrt(1/2), sqrt(2)]
    0.14587063, -0.23680559, 0.2499896, -0.28671914, 0.36009642, -0.48093888, 0.72135687,
    -1.4426948,
)  # fmt: skip
_CENTRE = (  # z / x in powers of w - 4, for w < 8
    -3.794976e-10, 4.4746254e-10, 5.1853657e-08, -4.053945e-07, -2.2228367e-06, 6.796707e-05,
    -0.00048026105, -0.0034692711, 0.23928215, 2.2179198,
)  # fmt: skip
_TAIL = (  # z / x in powers of w - 20, for w in [8, 31]
    2.0973827e-14, -2.3407627e-13, -3.3146001e-12, 4.9000817e-11, -8.077848e-10, 3.5262033e-08,
    -1.168253e-06, 3.931877e-05, -0.0016329477, 0.13276578, 5.035408,
)  # fmt: skip
_SQRT_HALF_BITS = 0x3F3504F3


class Function(enum.IntEnum):
    """Goes into the counter, so that two functions never read the same bits."""

    BITS4 = 0
    UNIFORM = 1
    NORMAL = 2
    UNIFORM4 = 3
    NORMAL4 = 4
    RNG_STATE = 5


def _philox(builder: Any, counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    def multiply(word: Any, factor: int) -> list[Any]:
        return _halves(builder, builder.mul(builder.zext(word, _I64), _I64(factor)))

    c0, c1, c2, c3 = counter
    k0, k1 = key
    for _ in range(10):
        low0, high0 = multiply(c0, 0xD2511F53)
        low2, high2 = multiply(c2, 0xCD9E8D57)
        c0, c2 = builder.xor(builder.xor(high2, c1), k0), builder.xor(builder.xor(high0, c3), k1)
        c1, c3 = low2, low0
        k0, k1 = builder.add(k0, _I32(0x9E3779B9)), builder.add(k1, _I32(0xBB67AE85))
    return [c0, c1, c2, c3]


def _halves(builder: Any, value: Any) -> list[Any]:
    return [builder.trunc(value, _I32), builder.trunc(builder.lshr(value, _I64(32)), _I32)]


def _counter(builder: Any, function: Function, row: Any, draw: Any, lane: Any) -> list[Any]:
    """Packs 48 bits of draw, 44 of row, 32 of lane and 4 of function."""
    draw_low, draw_high = _halves(builder, draw)
    row_low, row_high = _halves(builder, row)
    rest = builder.or_(
        builder.and_(draw_high, _I32(0xFFFF)),
        builder.shl(builder.and_(row_high, _I32(0xFFF)), _I32(16)),
    )
    return [draw_low, row_low, builder.trunc(lane, _I32), builder.or_(rest, _I32(function << 28))]


def _fma(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(_F32, [_F32] * 3)
    fma = cgutils.get_or_insert_function(builder.module, signature, "llvm.fma.f32")
    return builder.call(fma, [_F32(x) if isinstance(x, float) else x for x in operands])


def _polynomial(builder: Any, coefficients: Sequence[float], x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = _fma(builder, total, x, coefficient)
    return total


def to_uniform(builder: Any, word: Any) -> Any:
    """(word + 1/2) / 2**32, held below 1."""
    largest = _I32(0xFFFFFF00)
    word = builder.select(builder.icmp_unsigned("<", word, largest), word, largest)
    return _fma(builder, builder.uitofp(word, _F32), 2.0**-32, 2.0**-33)


def to_normal(builder: Any, word: Any) -> Any:
    """The inverse normal CDF: the top bit is the sign, and the rest the tail probability."""

    def fraction(bits: Any) -> Any:
        low_bits = builder.and_(bits, _I32(0x7FFFFFFF))
        return _fma(builder, builder.sitofp(low_bits, _F32), 2.0**-31, 2.0**-32)

    # Both come from the integer, since 1 - t would lose the digits of a small x.
    t, x = fraction(word), fraction(builder.not_(word))
    w = _minus_log2(builder, _fma(builder, t, x, t))

    ratio = cgutils.alloca_once(builder, _F32)
    with builder.if_else(builder.fcmp_ordered("<", w, _F32(8)), likely=True) as (centre, tail):
        with centre:
            builder.store(_polynomial(builder, _CENTRE, builder.fsub(w, _F32(4))), ratio)
        with tail:
            builder.store(_polynomial(builder, _TAIL, builder.fsub(w, _F32(20))), ratio)

    magnitude = builder.bitcast(builder.fmul(x, builder.load(ratio)), _I32)
    return builder.bitcast(builder.or_(magnitude, builder.and_(word, _I32(0x80000000))), _F32)


def _minus_log2(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _I32)
    exponent = builder.ashr(builder.sub(bits, _I32(_SQRT_HALF_BITS)), _I32(23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _I32(23))), _F32)
    r = builder.fsub(mantissa, _F32(1))
    whole = builder.sitofp(builder.neg(exponent), _F32)
    return _fma(builder, r, _polynomial(builder, _MINUS_LOG2, r), whole)


def sampler(function: Function, count: int, transform: Callable[..., Any] | None = None) -> Any:
    """Returns an intrinsic `(key, row, draw, lane)` that gives `count` transformed words."""
    item = types.uint32 if transform is None else types.float32
    result = item if count == 1 else types.UniTuple(item, count)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        key, row, draw, lane = args
        bits, offset = cgutils.unpack_tuple(builder, key, 2)
        counter = _counter(builder, function, builder.add(offset, row), draw, lane)
        words = _philox(builder, counter, _halves(builder, bits))[:count]
        if transform is not None:
            words = [transform(builder, word) for word in words]
        return words[0] if count == 1 else cgutils.pack_array(builder, words)

    @intrinsic
    def sample(typing_context: Any, key: Any, row: Any, draw: Any, lane: Any) -> Any:
        if key != _KEY_TYPE:
            raise errors.TypingError(f"`key` must come from batch.new_key(). Received: {key}")
        if not all(isinstance(index, types.Integer) for index in (row, draw, lane)):
            raise errors.TypingError(
                f"`row`, `draw` and `lane` must be integers. Received: {row}, {draw}, {lane}"
            )
        return result(key, types.int64, types.int64, types.int64), codegen

    return sample


_KEY_TYPE = types.NamedUniTuple(types.uint64, 2, Key)
