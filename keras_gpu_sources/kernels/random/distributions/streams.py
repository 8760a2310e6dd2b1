"""The random words of one call, and the record of a call whose parameters were out of range."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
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


SMALLEST_SHAPE, LARGEST_SHAPE = 1e-300, 1e300
LARGEST_COUNT = 1e15  # so that a float64 holds each result exactly

RULES = {
    Distribution.INTEGERS: "`low` must be below `high`",
    Distribution.CATEGORICAL: "The weights must be finite and not negative, with one above 0",
    Distribution.POISSON: "The rate must be in [0, 1e15]",
    Distribution.BINOMIAL: "`n` must be a whole number in [0, 1e15], and `p` in [0, 1]",
    Distribution.GAMMA: "The shape must be in [1e-300, 1e300]",
    Distribution.BETA: "Both parameters must be in [1e-300, 1e300]",
}

# A record is six int64: its state, the distribution, the row, the draw and the bits of two float64.
# The first sampler to refuse its parameters fills it in. `include/kgs/streams.cuh` does so too.
RECORD_LENGTH = 6
_EMPTY, _OUT_OF_RANGE, _TOO_LARGE = range(3)

_SYMBOL = "keras_gpu_sources_out_of_range"  # a name, since cached code cannot hold an address
host_record = np.zeros(RECORD_LENGTH, np.int64)
binding.add_symbol(_SYMBOL, host_record.ctypes.data)


class Refusal(NamedTuple):
    distribution: Distribution
    row: int  # in the global batch
    draw: int
    given: tuple[float, float]
    is_too_large: bool  # the parameters were in range, but the result did not fit its dtype


def are_allowed(distribution: Distribution, *parameters: np.ndarray) -> bool:
    """`RULES`, for parameters on the host. They broadcast against each other."""
    a, b = parameters[0], parameters[-1]
    if distribution == Distribution.INTEGERS:
        return bool(np.all(a < b))
    if distribution == Distribution.CATEGORICAL:
        return bool(np.all(a >= 0) and 0 < a.sum() < math.inf)
    if distribution in (Distribution.GAMMA, Distribution.BETA):
        return all(np.all((x >= SMALLEST_SHAPE) & (x <= LARGEST_SHAPE)) for x in parameters)
    is_count = (a >= 0) & (a <= LARGEST_COUNT)
    if distribution == Distribution.BINOMIAL:
        return bool(np.all(is_count & (a == np.floor(a))) and np.all((b >= 0) & (b <= 1)))
    return bool(np.all(is_count))


def take(record: np.ndarray = host_record) -> Refusal | None:
    """Reads and empties a record. The default one hears of all kernels that run on the CPU."""
    state, distribution, row, draw = record[:4].tolist()
    first, second = record[4:].view(np.float64).tolist()
    record[0] = _EMPTY
    if state == _EMPTY:
        return None
    return Refusal(Distribution(distribution), row, draw, (first, second), state == _TOO_LARGE)


def refuser(distribution: Distribution, *, is_too_large: bool = False) -> Any:
    """Returns an intrinsic `(stream, first, second)` that fills the record. On a GPU it is idle."""
    word = ir.IntType(64)
    filled = word(_TOO_LARGE if is_too_large else _OUT_OF_RANGE)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(context, CPUContext):
            record = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(
                builder.module, ir.ArrayType(word, RECORD_LENGTH), _SYMBOL
            )
            fields = [word(int(distribution)), *cgutils.unpack_tuple(builder, args[0], 4)[1:3]]
            fields += [builder.bitcast(given, word) for given in args[1:]]
            state = cgutils.gep_inbounds(builder, record, 0, 0)
            swap = builder.cmpxchg(state, word(_EMPTY), filled, "monotonic")
            with builder.if_then(builder.extract_value(swap, 1)):
                for place, field in enumerate(fields, 1):
                    builder.store(field, cgutils.gep_inbounds(builder, record, 0, place))
        return context.get_dummy_value()

    @intrinsic
    def refuse(typing_context: Any, stream: Any, first: Any, second: Any) -> Any:
        return types.none(stream, types.float64, types.float64), codegen

    return refuse
