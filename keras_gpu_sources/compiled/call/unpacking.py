"""Emits the code that turns an entry's words into a Numba kernel's arguments, for either device."""

import functools
from collections.abc import Iterator
from typing import Any

from numba.core import cgutils

from keras_gpu_sources.compiled.call.calls import Array, Buffer, Group, Member, Parameter, Value
from keras_gpu_sources.kernels.cpu.thread import I64
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE


def types_only(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    """The parameters less what the words tell, so that launches of equal types share their code."""

    def stripped(parameter: Parameter) -> Parameter:
        if isinstance(parameter, Group):
            return Group(parameter.kind, types_only(parameter.items))
        if isinstance(parameter, Member):
            return parameter
        buffer = Buffer(parameter.buffer.is_result, 0)
        if isinstance(parameter, Value):
            return Value(buffer, parameter.dtype)
        view, zeros = parameter.view, (0,) * parameter.ndim
        if view is None or view.layout == "C":
            return Array(buffer, parameter.dtype, parameter.ndim)
        view = view._replace(offset=0, shape=zeros, strides=zeros)
        return Array(buffer, parameter.dtype, parameter.ndim, view)

    return tuple(map(stripped, parameters))


def unpack(
    context: Any, builder: Any, parameter: Parameter, kind: Any, words: Iterator[Any]
) -> Any:
    """The argument of the Numba type `kind`. `words` are as `calls.numba_words` lists them."""
    if isinstance(parameter, Member):
        return context.get_constant_generic(builder, kind, parameter.value)
    if isinstance(parameter, Group):
        pairs = zip(parameter.items, kind.types, strict=True)
        return context.make_tuple(
            builder, kind, [unpack(context, builder, *p, words) for p in pairs]
        )
    if isinstance(parameter, Value):
        address = _pointer_to(context, builder, kind, next(words))
        if parameter.dtype.names and parameter.dtype != KEY_DTYPE:
            # A kernel gets a record's address, and others may share the buffer that it is in.
            copy = cgutils.alloca_once_value(builder, builder.load(address))
            copy.align, address = 16, copy
        return context.unpack_value(builder, kind, address)

    data, itemsize = (
        _pointer_to(context, builder, kind.dtype, next(words)),
        parameter.dtype.itemsize,
    )
    shape = [next(words) for _ in range(parameter.ndim)]
    if parameter.layout == "C":
        strides = [_product(builder, itemsize, shape[axis + 1 :]) for axis in range(len(shape))]
    else:
        strides = [next(words) for _ in shape]
    array = context.make_array(kind)(context, builder)
    array.data, array.itemsize, array.nitems = data, I64(itemsize), _product(builder, 1, shape)
    array.shape = cgutils.pack_array(builder, shape, I64)
    array.strides = cgutils.pack_array(builder, strides, I64)
    return array._getvalue()


def _pointer_to(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    convert = builder.inttoptr if word.type == I64 else builder.bitcast
    return convert(word, context.get_data_type(kind).as_pointer())


def _product(builder: Any, first: int, factors: list[Any]) -> Any:
    return functools.reduce(builder.mul, factors, I64(first))
