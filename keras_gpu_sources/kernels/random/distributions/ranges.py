"""How `kgs.check` learns of a parameter out of range, whose -1 may never reach an output."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.extending import intrinsic

from keras_gpu_sources.kernels.random.distributions.streams import Law

SMALLEST_SHAPE, LARGEST_SHAPE = 1e-300, 1e300
LARGEST_COUNT = 1e15  # so that a float64 holds each result exactly

# A record is six int64: its state, the law, the row, the draw and the bits of two float64. The
# first sampler to refuse its parameters fills it in. `include/kgs/streams.cuh` does so too.
RECORD_LENGTH = 6
_EMPTY, _OUT_OF_RANGE, _TOO_LARGE = range(3)

_SYMBOL = "keras_gpu_sources_out_of_range"  # a name, since cached code cannot hold an address
host_record = np.zeros(RECORD_LENGTH, np.int64)
binding.add_symbol(_SYMBOL, host_record.ctypes.data)


class Refusal(NamedTuple):
    law: Law
    row: int  # in the global batch
    draw: int
    given: tuple[float, float]
    is_too_large: bool  # the parameters were in range, but the result did not fit its dtype


def take(record: np.ndarray = host_record) -> Refusal | None:
    """Reads and empties a record. The default one hears of all kernels that run on the CPU."""
    state, law, row, draw = record[:4].tolist()
    first, second = record[4:].view(np.float64).tolist()
    record[0] = _EMPTY
    if state == _EMPTY:
        return None
    return Refusal(Law(law), row, draw, (first, second), state == _TOO_LARGE)


def refuser(law: Law, *, is_too_large: bool = False) -> Any:
    """Returns an intrinsic `(stream, first, second)` that fills the record. On a GPU it is idle."""
    word = ir.IntType(64)
    filled = word(_TOO_LARGE if is_too_large else _OUT_OF_RANGE)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(context, CPUContext):
            record = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(
                builder.module, ir.ArrayType(word, RECORD_LENGTH), _SYMBOL
            )
            fields = [word(int(law)), *cgutils.unpack_tuple(builder, args[0], 4)[1:3]]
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
