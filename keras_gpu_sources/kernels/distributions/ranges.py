"""How `kgs.check` learns of a parameter out of range, whose -1 may never reach an output."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.extending import intrinsic

from keras_gpu_sources.kernels.distributions.streams import Law

SMALLEST_SHAPE, LARGEST_SHAPE = 1e-300, 1e300
LARGEST_COUNT = 1e15  # so that a float64 holds each result exactly

RULES = {
    Law.INTEGERS: "`low` must be below `high`",
    Law.CATEGORICAL: "the weights must be finite and not negative, and one must be above 0",
    Law.POISSON: "`rate` must be in [0, 1e15]",
    Law.BINOMIAL: "`n` must be a whole number in [0, 1e15], and `p` in [0, 1]",
    Law.GAMMA: "its shape must be in [1e-300, 1e300]",
    Law.BETA: "`a` and `b` must be in [1e-300, 1e300]",
}

# The first sampler to refuse its parameters fills this in. `include/kgs/ranges.cuh` has it too.
RECORD = np.dtype(
    [(name, np.int64) for name in ("state", "law", "bits", "row", "draw")] + [("given", "f8", 2)]
)
IDLE, WAITING, FILLED = range(3)

_SYMBOL = "keras_gpu_sources_out_of_range"  # a name, since cached code cannot hold an address
_record = np.zeros(1, RECORD)
_lock = threading.RLock()
binding.add_symbol(_SYMBOL, _record.ctypes.data)


class Refusal(NamedTuple):
    law: Law
    key_bits: int
    row: int  # in the global batch
    draw: int
    given: tuple[float, float]

    @classmethod
    def read(cls, record: np.ndarray) -> "Refusal | None":
        state, law, bits, row, draw, given = record.item()
        if state != FILLED:
            return None
        return cls(Law(law), (bits ^ law << 32) % 2**64, row, draw, tuple(given))


@contextlib.contextmanager
def watch() -> Iterator[np.ndarray]:
    """Gives a record that, at the end, tells of Numba code that has run on the CPU meanwhile."""
    result = np.zeros(1, RECORD)
    with _lock:
        _record["state"] = WAITING
        try:
            yield result
        finally:
            result[:] = _record
            _record["state"] = IDLE


def refuser(law: Law) -> Any:
    """Returns an intrinsic `(stream, first, second)` that fills the record. On a GPU it is idle."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(context, CPUContext):
            word = ir.IntType(64)
            record = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(
                builder.module, ir.ArrayType(word, RECORD.itemsize // 8), _SYMBOL
            )
            fields = [word(int(law)), *cgutils.unpack_tuple(builder, args[0], 4)[:3]]
            fields += [builder.bitcast(given, word) for given in args[1:]]
            state = cgutils.gep_inbounds(builder, record, 0, 0)
            swap = builder.cmpxchg(state, word(WAITING), word(FILLED), "monotonic")
            with builder.if_then(builder.extract_value(swap, 1)):
                for place, field in enumerate(fields, 1):
                    builder.store(field, cgutils.gep_inbounds(builder, record, 0, place))
        return context.get_dummy_value()

    @intrinsic
    def refuse(typing_context: Any, stream: Any, first: Any, second: Any) -> Any:
        return types.none(stream, types.float64, types.float64), codegen

    return refuse
