"""Just enough to write C in Numba. Every address and every C argument is an int64."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cache import machine_code
from keras_gpu_sources.kernels.cpu.thread import I64


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def linked(name: str, address: int) -> Any:
    """A function that gives `address`, in code that another process can load."""
    return emitting(machine_code.link(f"kgs_{name}", address))


def emitting(emit: Callable[[Any], Any]) -> Any:
    @intrinsic
    def value(typing_context: Any) -> Any:
        return types.int64(), lambda context, builder, signature, args: emit(builder)

    return value


def word_at(builder: Any, address: Any, index: Any) -> Any:
    """Emits a pointer to the word `index` from `address`."""
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [index])


@intrinsic
def peek(typing_context: Any, address: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(word_at(builder, *args))

    return types.int64(types.int64, types.int64), codegen


@intrinsic
def poke(typing_context: Any, address: Any, index: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], word_at(builder, *args[:2]))

    return types.void(types.int64, types.int64, types.int64), codegen


@intrinsic
def fetch_add(typing_context: Any, address: Any, index: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", word_at(builder, *args[:2]), args[2], "acq_rel")

    return types.int64(types.int64, types.int64, types.int64), codegen


@intrinsic
def struct_at(typing_context: Any, address: Any, dtype: Any) -> Any:
    """The struct of a record dtype that lies at `address`, to read and write by its fields."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), codegen


@intrinsic
def new_struct(typing_context: Any, dtype: Any) -> Any:
    """A struct of zeros but for its `struct_size`. It lasts until the calling function returns."""
    record = dtype.dtype

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = [0] * (record.size // 8)
        words[record.offset("struct_size") // 8] = record.size
        address = cgutils.alloca_once_value(builder, ir.ArrayType(I64, len(words))(words))
        return builder.bitcast(address, context.get_value_type(record))

    return record(dtype), codegen


@intrinsic
def on_stack(typing_context: Any, *words: Any) -> Any:
    """The address of `words`, which last until the calling function returns."""
    kinds = types.StarArgTuple.from_types(words)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = cgutils.pack_array(builder, _widened(context, builder, kinds, args[0]))
        return builder.ptrtoint(cgutils.alloca_once_value(builder, array), I64)

    return types.int64(kinds), codegen


@intrinsic
def call(typing_context: Any, *words: Any) -> Any:
    """Calls the C function at `words[0]` with the rest. A struct is passed by its address."""
    kinds = types.StarArgTuple.from_types(words)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *values = _widened(context, builder, kinds, args[0])
        function = ir.FunctionType(I64, [I64] * len(values))
        return builder.call(builder.inttoptr(address, function.as_pointer()), values)

    return types.int64(kinds), codegen


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    items = zip(cgutils.unpack_tuple(builder, values), kinds, strict=True)
    return [
        builder.ptrtoint(value, I64)
        if isinstance(kind, types.Record)
        else context.cast(builder, value, kind, types.int64)
        for value, kind in items
    ]
