"""A launch's arguments: where each lies, and the 64-bit words in which a kernel's entry gets it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from keras_gpu_sources.kernels.cpu.thread import I64
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE, Key

# A word is: its buffer's address plus `number`; that buffer's length along the axis `number`;
# `number` itself; the address of the word at the place `number`.
POINTER, LENGTH, LITERAL, WORD_ADDRESS = range(4)


class Buffer(NamedTuple):
    """One of the call's operands or results, by its place among them."""

    is_result: bool
    place: int


class Word(NamedTuple):
    kind: int
    number: int
    buffer: Buffer = Buffer(False, 0)


@dataclasses.dataclass(frozen=True)
class Value:
    """A number or a key, which the kernel gets by value, from a buffer on the device."""

    buffer: Buffer
    dtype: np.dtype
    offset: int = 0

    def example(self) -> Any:
        return self.read(bytes(self.offset + self.dtype.itemsize))

    def read(self, memory: Any) -> Any:
        value = np.frombuffer(memory, self.dtype, 1, self.offset).copy()[0]
        return Key(*value) if self.dtype == KEY_DTYPE else value


@dataclasses.dataclass(frozen=True)
class Array:
    """A part of a buffer, in bytes as NumPy counts them. With no `shape` it is the whole."""

    buffer: Buffer
    dtype: np.dtype
    ndim: int
    offset: int = 0
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()
    layout: str = "C"  # or "F", or "A" for any other

    def example(self) -> np.ndarray:
        """A host array of the same type. An operand is read-only: others may share its memory."""
        array = np.zeros((4,) * self.ndim, self.dtype, "F" if self.layout == "F" else "C")
        array.flags.writeable = self.buffer.is_result
        return array[::2] if self.layout == "A" else array


def pointer(parameter: Array | Value) -> Word:
    return Word(POINTER, parameter.offset, parameter.buffer)


def for_numba(parameters: Sequence[Array | Value]) -> list[Word]:
    """A pointer for each. An array's lengths follow, and unless it is in C order, its strides."""
    words = []
    for each in parameters:
        words.append(pointer(each))
        if isinstance(each, Array) and each.shape is None:
            words += [Word(LENGTH, axis, each.buffer) for axis in range(each.ndim)]
        elif isinstance(each, Array) and each.shape is not None:
            strides = () if each.layout == "C" else each.strides
            words += [Word(LITERAL, number) for number in (*each.shape, *strides)]
    return words


class Signature(NamedTuple):
    """What a Numba kernel's entry is compiled for. Launches with equal ones share their code."""

    types: tuple[Any, ...]
    members: tuple[Any, ...]  # of enumerations, which are compiled in
    is_pointer: tuple[bool, ...]  # for each word

    def unpack(self, context: Any, builder: Any, kind: Any, words: Sequence[Any]) -> Any:
        """Emits the code that makes the arguments, as a tuple of the Numba type `kind`."""
        return _unpack(context, builder, kind, iter(words), iter(self.members))


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator, members: Iterator) -> Any:
    if isinstance(kind, types.EnumMember):
        return context.get_constant_generic(builder, kind, next(members))
    if isinstance(kind, types.BaseTuple) and getattr(kind, "instance_class", None) is not Key:
        items = [_unpack(context, builder, each, words, members) for each in kind.types]
        return context.make_tuple(builder, kind, items)
    cell = context.get_data_type(kind.dtype if isinstance(kind, types.Array) else kind)
    word = next(words)
    address = (builder.inttoptr if word.type == I64 else builder.bitcast)(word, cell.as_pointer())
    if isinstance(kind, types.Record):
        # A kernel gets a record's address, and others may share the buffer that it is in.
        address = cgutils.alloca_once_value(builder, builder.load(address))
        address.align = 16
    if not isinstance(kind, types.Array):
        return context.unpack_value(builder, kind, address)

    array = context.make_array(kind)(context, builder)
    shape = [next(words) for _ in range(kind.ndim)]
    itemsize = I64(context.get_abi_sizeof(cell))
    strides = [
        functools.reduce(builder.mul, shape[axis + 1 :], itemsize)
        if kind.layout == "C"
        else next(words)
        for axis in range(kind.ndim)
    ]
    array.data, array.itemsize = address, itemsize
    array.nitems = functools.reduce(builder.mul, shape, I64(1))
    array.shape, array.strides = (cgutils.pack_array(builder, x, I64) for x in (shape, strides))
    return array._getvalue()
