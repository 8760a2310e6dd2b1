"""`cuda.atomic`, for the dtypes that CUDA takes. Each operation returns the old value."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic

_UNSIGNED = (types.uint32, types.uint64)
_INTEGERS = (types.int32, types.int64, *_UNSIGNED)
_NUMBERS = (types.float32, types.float64, *_INTEGERS)
_INDEX = types.Integer | types.Float | types.Boolean | types.Optional  # CUDA converts them all
# CUDA's atomics order nothing but themselves.
_ORDER = "monotonic"

# Emits the operation, given (builder, dtype, pointer, value).
_Emit = Callable[[Any, Any, Any, Any], Any]


def _check(name: str, dtypes: tuple[Any, ...], array: Any, index: Any) -> Any:
    """Returns the type that the index is converted to."""
    if not isinstance(array, types.Array) or array.dtype not in dtypes or not array.mutable:
        names = ", ".join(map(str, dtypes))
        raise errors.TypingError(
            f"cuda.atomic.{name} needs a writable array of {names}. Received: {array}"
        )
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) != array.ndim or not all(isinstance(i, _INDEX) for i in indices):
        raise errors.TypingError(
            f"cuda.atomic.{name} needs one index for each axis of {array}. Received: {index}"
        )
    return (
        types.UniTuple(types.intp, len(indices))
        if isinstance(index, types.BaseTuple)
        else types.intp
    )


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        indices = [(args[1], index_type)]
    return cgutils.get_item_pointer(
        context,
        builder,
        array_type,
        context.make_array(array_type)(context, builder, args[0]),
        [context.cast(builder, index, kind, types.intp) for index, kind in indices],
        wraparound=True,
        boundscheck=True,
    )


def _atomic(name: str, dtypes: tuple[Any, ...], emit: _Emit) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args)
        return emit(builder, signature.return_type, pointer, args[2])

    @intrinsic
    def operation(typing_context: Any, ary: Any, idx: Any, val: Any) -> Any:
        index = _check(name, dtypes, ary, idx)
        return ary.dtype(ary, index, ary.dtype), codegen

    return operation


def _instruction(signed: str, unsigned: str = "", real: str | _Emit = "") -> _Emit:
    def emit(builder: Any, dtype: Any, pointer: Any, value: Any) -> Any:
        if isinstance(dtype, types.Float):
            if callable(real):
                return real(builder, dtype, pointer, value)
            return builder.atomic_rmw(real, pointer, value, _ORDER)
        name = signed if dtype.signed else unsigned or signed
        return builder.atomic_rmw(name, pointer, value, _ORDER)

    return emit


def _retry(update: Callable[[Any, Any, Any], Any]) -> _Emit:
    """Stores `update(builder, old, value)`, trying again while other threads get in between."""

    def emit(builder: Any, dtype: Any, pointer: Any, value: Any) -> Any:
        word = ir.IntType(dtype.bitwidth)
        pointer = builder.bitcast(pointer, word.as_pointer())
        attempt, done = builder.append_basic_block("attempt"), builder.append_basic_block("done")
        builder.branch(attempt)
        builder.position_at_end(attempt)
        seen = builder.load_atomic(pointer, _ORDER, dtype.bitwidth // 8)
        old = builder.bitcast(seen, value.type)
        new = builder.bitcast(update(builder, old, value), word)
        stored = builder.extract_value(builder.cmpxchg(pointer, seen, new, _ORDER), 1)
        builder.cbranch(stored, done, attempt)
        builder.position_at_end(done)
        return old

    return emit


def _extreme(better: str, replace_nan: bool) -> _Emit:
    def update(builder: Any, old: Any, value: Any) -> Any:
        wins = builder.fcmp_ordered(better, value, old)
        if replace_nan:
            wins = builder.or_(wins, builder.fcmp_unordered("uno", old, old))
        return builder.select(wins, value, old)

    name = "max" if better == ">" else "min"
    return _instruction(name, f"u{name}", _retry(update))


def _increment(builder: Any, old: Any, limit: Any) -> Any:
    wraps = builder.icmp_unsigned(">=", old, limit)
    return builder.select(wraps, old.type(0), builder.add(old, old.type(1)))


def _decrement(builder: Any, old: Any, limit: Any) -> Any:
    at_zero = builder.icmp_unsigned("==", old, old.type(0))
    wraps = builder.or_(at_zero, builder.icmp_unsigned(">", old, limit))
    return builder.select(wraps, limit, builder.sub(old, old.type(1)))


@intrinsic
def _cas(typing_context: Any, ary: Any, idx: Any, old: Any, val: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], _ORDER), 0)

    index = _check("cas", _INTEGERS, ary, idx)
    return ary.dtype(ary, index, ary.dtype, ary.dtype), codegen


def _compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
    return _cas(ary, 0, old, val)


@intrinsic
def threadfence(typing_context: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), codegen


OPERATIONS = {
    name: _atomic(name, dtypes, emit)
    for name, dtypes, emit in [
        ("add", _NUMBERS, _instruction("add", real="fadd")),
        ("sub", _NUMBERS, _instruction("sub", real="fsub")),
        ("and_", _INTEGERS, _instruction("and")),
        ("or_", _INTEGERS, _instruction("or")),
        ("xor", _INTEGERS, _instruction("xor")),
        ("exch", _INTEGERS, _instruction("xchg")),
        ("inc", _UNSIGNED, _retry(_increment)),
        ("dec", _UNSIGNED, _retry(_decrement)),
        ("max", _NUMBERS, _extreme(">", replace_nan=False)),
        ("min", _NUMBERS, _extreme("<", replace_nan=False)),
        ("nanmax", _NUMBERS, _extreme(">", replace_nan=True)),
        ("nanmin", _NUMBERS, _extreme("<", replace_nan=True)),
    ]
} | {"cas": _cas, "compare_and_swap": numba.njit(_compare_and_swap)}
