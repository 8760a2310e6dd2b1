"""The random words of one call, of which a sampler that rejects may need any number."""

import enum
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_gpu_sources.kernels.random import philox

_I64 = ir.IntType(64)
_STREAM = types.UniTuple(types.int64, 4)

Stream = tuple[int, int, int, int]  # the generator's key, the row with its offset, draw and lane


class Distribution(enum.IntEnum):
    """Goes into the generator's key, since the counter has no bits left."""

    UNIFORM64 = 0
    NORMAL64 = 1
    EXPONENTIAL = 2
    INTEGERS = 3
    CATEGORICAL = 4
    POISSON = 5
    BINOMIAL = 6
    GAMMA = 7
    BETA = 8


def opener(distribution: Distribution) -> Any:
    """Returns an intrinsic `(key, row, draw, lane)` that gives the stream of that call."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        key, row, draw, lane = args
        bits, offset = cgutils.unpack_tuple(builder, key, 2)
        own_bits = builder.xor(bits, _I64(distribution << 32))
        return cgutils.pack_array(builder, [own_bits, builder.add(offset, row), draw, lane])

    @intrinsic
    def open_stream(typing_context: Any, key: Any, row: Any, draw: Any, lane: Any) -> Any:
        philox.check_types(key, row, draw, lane)
        return _STREAM(key, types.int64, types.int64, types.int64), codegen

    return open_stream


def _run(builder: Any, stream: Any, run: Any) -> list[Any]:
    bits, *place = cgutils.unpack_tuple(builder, stream, 4)
    four = philox.generate(builder, philox.Function.DISTRIBUTIONS, builder.xor(bits, run), *place)
    a, b, c, d = (builder.zext(word, _I64) for word in four)
    return [builder.or_(low, builder.shl(high, _I64(32))) for low, high in ((a, b), (c, d))]


@intrinsic
def words(typing_context: Any, stream: Any, run: Any) -> Any:
    """Two uint64, from the stream's run of the generator with this number."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _run(builder, *args))

    return types.UniTuple(types.uint64, 2)(_STREAM, types.int64), codegen


@intrinsic
def to_uniform(typing_context: Any, word: Any) -> Any:
    """(m + 1/2) / 2**52, where m is the word's top 52 bits."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one_to_two = builder.or_(builder.lshr(args[0], _I64(12)), _I64(1023 << 52))
        real = ir.DoubleType()
        return builder.fsub(builder.bitcast(one_to_two, real), real(1 - 2.0**-53))

    return types.float64(types.uint64), codegen


@intrinsic
def to_exponential(typing_context: Any, word: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return philox.Transforms(builder, ir.IntType(32)).exponential(args[0])

    return types.float32(types.uint64), codegen
