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
from numba.core.cpu import CPUContext
from numba.extending import intrinsic

from keras_gpu_sources.kernels.random.keys import Key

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
    DISTRIBUTIONS = 6  # all of `distributions/`, which the generator's key tells apart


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


def generate(builder: Any, function: Function, bits: Any, row: Any, draw: Any, lane: Any) -> Any:
    """Emits one run of the generator, which gives four words. `row` includes the key's offset."""
    return _philox(builder, _counter(builder, function, row, draw, lane), _halves(builder, bits))


class Transforms:
    """Emits the transforms for one word, or for a vector of words, with the same bits."""

    def __init__(self, builder: Any, word_type: Any) -> None:
        self._builder = builder
        self._int = word_type
        self._count = word_type.count if isinstance(word_type, ir.VectorType) else 0
        self._real = ir.VectorType(_F32, self._count) if self._count else _F32

    def uniform(self, word: Any) -> Any:
        """(word + 1/2) / 2**32, held below 1."""
        b, largest = self._builder, self._int(0xFFFFFF00)
        word = b.select(b.icmp_unsigned("<", word, largest), word, largest)
        return self._fma(b.uitofp(word, self._real), 2.0**-32, 2.0**-33)

    def normal(self, word: Any) -> Any:
        """The inverse normal CDF: the top bit is the sign, and the rest the tail probability."""
        b = self._builder
        # Both come from the integer, since 1 - t would lose the digits of a small x.
        t, x = self._fraction(word), self._fraction(b.not_(word))
        w = self._minus_log2(self._fma(t, x, t))

        centre = self._polynomial(_CENTRE, b.fsub(w, self._real(4.0)))
        ratio = cgutils.alloca_once_value(b, centre)
        is_tail = b.fcmp_ordered(">=", w, self._real(8.0))
        flags = b.bitcast(is_tail, ir.IntType(self._count or 1))
        with cgutils.if_unlikely(b, cgutils.is_not_null(b, flags)):
            tail = self._polynomial(_TAIL, b.fsub(w, self._real(20.0)))
            b.store(b.select(is_tail, tail, centre), ratio)

        magnitude = b.bitcast(b.fmul(x, b.load(ratio)), self._int)
        return b.bitcast(b.or_(magnitude, b.and_(word, self._int(0x80000000))), self._real)

    def exponential(self, wide: Any) -> Any:
        """-log((m + 1/2) / 2**63), where m is the top 63 bits of one 64-bit word."""
        b = self._builder
        t, x = (
            self._fma(b.sitofp(b.lshr(bits, _I64(1)), _F32), 2.0**-63, 2.0**-64)
            for bits in (wide, b.not_(wide))
        )
        return self._fma(self._minus_log2(t, x), 0.6931472, 0.0)

    def _fraction(self, word: Any) -> Any:
        low_bits = self._builder.and_(word, self._int(0x7FFFFFFF))
        return self._fma(self._builder.sitofp(low_bits, self._real), 2.0**-31, 2.0**-32)

    def _minus_log2(self, value: Any, complement: Any = None) -> Any:
        """`complement` is 1 - value, which has the digits that a value near 1 has lost."""
        b = self._builder
        bits = b.bitcast(value, self._int)
        exponent = b.ashr(b.sub(bits, self._int(_SQRT_HALF_BITS)), self._int(23))
        mantissa = b.bitcast(b.sub(bits, b.shl(exponent, self._int(23))), self._real)
        r = b.fsub(mantissa, self._real(1.0))
        if complement is not None:
            is_near_one = b.icmp_signed("==", exponent, self._int(0))
            r = b.select(is_near_one, b.fsub(self._real(0.0), complement), r)
        whole = b.sitofp(b.sub(self._int(0), exponent), self._real)
        return self._fma(r, self._polynomial(_MINUS_LOG2, r), whole)

    def _polynomial(self, coefficients: Sequence[float], x: Any) -> Any:
        total = coefficients[0]
        for coefficient in coefficients[1:]:
            total = self._fma(total, x, coefficient)
        return total

    def _fma(self, *operands: Any) -> Any:
        name = f"llvm.fma.v{self._count}f32" if self._count else "llvm.fma.f32"
        signature = ir.FunctionType(self._real, [self._real] * 3)
        fma = cgutils.get_or_insert_function(self._builder.module, signature, name)
        values = [self._real(x) if isinstance(x, float) else x for x in operands]
        return self._builder.call(fma, values)


def _apply(context: Any, builder: Any, transform: Callable[..., Any], words: list[Any]) -> Any:
    if len(words) == 1 or not isinstance(context, CPUContext):
        return [transform(Transforms(builder, _I32), word) for word in words]
    # A transform is one long chain of FMAs, so a CPU does four side by side in the time of one.
    vector = ir.VectorType(_I32, len(words))(ir.Undefined)
    for place, word in enumerate(words):
        vector = builder.insert_element(vector, word, _I32(place))
    values = transform(Transforms(builder, vector.type), vector)
    return [builder.extract_element(values, _I32(place)) for place in range(len(words))]


def sampler(function: Function, count: int, transform: Callable[..., Any] | None = None) -> Any:
    """Returns an intrinsic `(key, row, draw, lane)` that gives `count` transformed words."""
    item = types.uint32 if transform is None else types.float32
    result = item if count == 1 else types.UniTuple(item, count)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        key, row, draw, lane = args
        bits, offset = cgutils.unpack_tuple(builder, key, 2)
        words = generate(builder, function, bits, builder.add(offset, row), draw, lane)[:count]
        if transform is not None:
            words = _apply(context, builder, transform, words)
        return words[0] if count == 1 else cgutils.pack_array(builder, words)

    @intrinsic
    def sample(typing_context: Any, key: Any, row: Any, draw: Any, lane: Any) -> Any:
        check_types(key, row, draw, lane)
        return result(key, types.int64, types.int64, types.int64), codegen

    return sample


def check_types(key: Any, row: Any, draw: Any, lane: Any) -> None:
    if key != _KEY_TYPE:
        raise errors.TypingError(f"`key` must come from batch.new_key(). Received: {key}")
    if not all(isinstance(index, types.Integer) for index in (row, draw, lane)):
        raise errors.TypingError(
            f"`row`, `draw` and `lane` must be integers. Received: {row}, {draw}, {lane}"
        )


_KEY_TYPE = types.NamedUniTuple(types.uint64, 2, Key)
