"""What is fixed about a launch when it is traced: all but the contents and sizes of its buffers."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from keras_gpu_sources.kernels.launch_checks import LaunchShape, tuple_of
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE, Key, PerStepValue

_ALIGNMENT = 16  # that of the widest type which a kernel takes by value


class Slot(NamedTuple):
    offset: int
    dtype: np.dtype
    value: Any  # a NumPy scalar, or a `PerStepValue`
    convert: Callable[[Any], Any]  # checks a value, and gives it as a NumPy scalar


class Packing:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.nbytes = 0

    def add(self, value: Any, convert: Callable[[Any], Any]) -> Slot:
        is_varying = isinstance(value, PerStepValue)
        scalar = convert(value.example() if is_varying else value)
        self.slots.append(Slot(self.nbytes, scalar.dtype, value if is_varying else scalar, convert))
        self.nbytes += -(-scalar.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return self.slots[-1]

    def constants(self) -> bytes:
        """The buffer, with zeros for whatever varies."""
        packed = bytearray(self.nbytes)
        for offset, dtype, value, _ in self.slots:
            if not isinstance(value, PerStepValue):
                packed[offset : offset + dtype.itemsize] = value.tobytes()
        return bytes(packed)


def as_numba_takes(value: Any) -> Any:
    """A number or a key as a NumPy scalar of the type that Numba gives it."""
    if isinstance(value, Key):
        return np.array([tuple(value)], KEY_DTYPE)[0]
    return np.asarray(value)[()]


class Buffer(NamedTuple):
    """One of the call's operands or results, by its place among them."""

    is_result: bool
    place: int


class View(NamedTuple):
    """A part of a buffer, in bytes as NumPy counts them."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    layout: str  # "C", "F", or "A" for any other


@dataclasses.dataclass(frozen=True)
class Array:
    """An array. With no `view` it has the first `ndim` lengths of its buffer."""

    buffer: Buffer
    dtype: np.dtype
    ndim: int
    view: View | None = None

    @property
    def layout(self) -> str:
        return self.view.layout if self.view else "C"

    def example(self) -> np.ndarray:
        """A host array of the same type. An operand is read-only: others may share its memory."""
        if self.layout == "A":
            array = np.zeros((4,) * self.ndim, self.dtype)[::2]
        else:
            shape = (2,) * self.ndim if self.layout == "F" else (1,) * self.ndim
            array = np.zeros(shape, self.dtype, "F" if self.layout == "F" else "C")
        array.flags.writeable = self.buffer.is_result
        return array


@dataclasses.dataclass(frozen=True)
class Value:
    """A number or a key, which the kernel gets by value, from a buffer on the device."""

    buffer: Buffer
    dtype: np.dtype
    offset: int = 0

    def example(self) -> Any:
        if self.dtype == KEY_DTYPE:
            return Key(np.uint64(0), np.uint64(0))
        return np.zeros(1, self.dtype)[0]


@dataclasses.dataclass(frozen=True)
class Member:
    """A member of an enumeration, which is compiled in."""

    value: Any

    def example(self) -> Any:
        return self.value


@dataclasses.dataclass(frozen=True)
class Group:
    """A tuple or a named tuple."""

    kind: type
    items: tuple["Parameter", ...]

    def example(self) -> Any:
        return tuple_of(self.kind, [item.example() for item in self.items])


Parameter = Array | Value | Member | Group


def numba_types(parameters: tuple[Parameter, ...]) -> tuple[Any, ...]:
    return tuple(numba.typeof(parameter.example()) for parameter in parameters)


def map_leaves(function: Callable[[Any], Any], arg: Any) -> Any:
    """`arg` with `function` applied to all that is not a tuple. A key counts as a leaf."""
    if isinstance(arg, tuple) and not isinstance(arg, Key):
        return tuple_of(type(arg), [map_leaves(function, item) for item in arg])
    return function(arg)


def leaves(parameters: tuple[Parameter, ...]) -> Iterator[Array | Value]:
    """The parameters that point into a buffer, in order."""
    for parameter in parameters:
        if isinstance(parameter, Group):
            yield from leaves(parameter.items)
        elif not isinstance(parameter, Member):
            yield parameter


class Word(NamedTuple):
    """How to get one of the 64-bit words that a kernel's entry takes."""

    kind: int
    number: int
    buffer: Buffer = Buffer(False, 0)


# The word is: the buffer's address plus `number`; its length along the axis `number`; `number`
# itself; the address of the word at the place `number`.
POINTER, LENGTH, LITERAL, WORD_ADDRESS = range(4)


def pointer(leaf: Array | Value) -> Word:
    offset = leaf.offset if isinstance(leaf, Value) else leaf.view.offset if leaf.view else 0
    return Word(POINTER, offset, leaf.buffer)


def numba_words(parameters: tuple[Parameter, ...]) -> list[Word]:
    """A pointer for each leaf. An array's lengths follow, and unless it is in C order, strides."""
    words = []
    for leaf in leaves(parameters):
        words.append(pointer(leaf))
        if isinstance(leaf, Array) and leaf.view is None:
            words += [Word(LENGTH, axis, leaf.buffer) for axis in range(leaf.ndim)]
        elif isinstance(leaf, Array) and leaf.view is not None:
            strides = () if leaf.layout == "C" else leaf.view.strides
            words += [Word(LITERAL, number) for number in (*leaf.view.shape, *strides)]
    return words


class Result(NamedTuple):
    """A result as the framework holds it. None is a length that is known only when it runs."""

    shape: tuple[int | None, ...]
    dtype: str


class Routine(NamedTuple):
    """A function for the CPU that is an entry as it stands, and the words that it takes."""

    address: int
    words: tuple[Word, ...]

    @property
    def code(self) -> str:
        """What tells it from another of its name, in any process."""
        return repr(self.words)


@dataclasses.dataclass(frozen=True)
class Call:
    kernel: Any  # a Numba kernel, a `CudaKernel` with its headers' stamp, or a `Routine`
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]
    aliases: tuple[tuple[int, int], ...]  # (operand, the result that starts as its copy)
    shape: LaunchShape
    # If not 0, the grid along x is that of so many threads for each row of the first result.
    threads_per_row: int = 0
