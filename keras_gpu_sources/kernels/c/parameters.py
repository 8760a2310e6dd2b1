"""Converts Python arguments to the types that a CUDA C kernel declares.

C checks nothing at a launch: it reads whatever bytes it is given, so `0.5` would arrive in a
`float` as 0.
"""

import numbers
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE, Key

INCLUDE = pathlib.Path(__file__).parent.parent / "include"


class Parameter(NamedTuple):
    """One code from `include/kgs/parameters.h`."""

    kind: str  # NumPy's letter, or S for char, V for a struct, K for kgs::Key and * for void
    is_pointer: bool
    itemsize: int
    size: int
    is_const: bool = False  # of what a pointer points to

    @classmethod
    def decode(cls, code: int) -> "Parameter":
        kind, itemsize = chr(code & 0x7F), code >> 8 & 0x7F
        return cls(kind, bool(code & 0x80), itemsize, code >> 16, bool(code & 0x8000))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"{'i' if self.kind == 'S' else self.kind}{self.itemsize}")

    @property
    def is_number(self) -> bool:
        return self.itemsize == self.size > 0

    def __str__(self) -> str:
        if self.itemsize:
            name = self.dtype.name if self.is_number else f"a vector of {self.dtype.name}"
        else:
            name = {"K": "kgs::Key", "*": "void"}.get(self.kind, f"a {self.size}-byte struct")
        return f"a pointer to {name}" if self.is_pointer else name


class Buffer(NamedTuple):
    """What a device tells of an array argument."""

    pointer: int
    dtype: np.dtype
    contiguous: bool  # in C or in Fortran order


def with_probe(code: str, name: str) -> tuple[str, str]:
    """Returns the source with a probe added, and the name whose mangling lists the parameters."""
    codes = f"kgs_detail::Parameters<decltype(&{name})>::type"
    return f"{code}\n#include <kgs/parameters.h>\n", f"kgs_detail::probe<{codes}>"


def from_probe(mangled: str) -> list[Parameter]:
    return [Parameter.decode(int(code)) for code in re.findall(r"Lj(\d+)E", mangled)]


def convert(kernel: str, parameters: Sequence[Parameter], args: Sequence[Any]) -> list[Any]:
    """Returns a NumPy scalar for each argument, with exactly the bytes that the kernel reads.

    An array must already have been described as a `Buffer`.
    """
    launch_checks.check_count(kernel, len(parameters), tuple(args))
    pairs = enumerate(zip(parameters, args, strict=True))
    return [convert_one(kernel, place, parameter, value) for place, (parameter, value) in pairs]


def convert_one(kernel: str, place: int, parameter: Parameter, value: Any) -> Any:
    try:
        return (_pointer if parameter.is_pointer else _value)(parameter, value)
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(
            f"Argument {place + 1} of kernel `{kernel}` is declared as {parameter}. {error}"
        ) from None


def convert_undeclared(kernel: str, args: Sequence[Any]) -> list[Any]:
    """Like `convert`, for a kernel whose source cannot be read. Each value must bring its type."""
    parameters = []
    for value in args:
        if isinstance(value, Key):
            parameters.append(Parameter("K", False, 0, KEY_DTYPE.itemsize))
        elif isinstance(value, np.generic):
            parameters.append(Parameter("V", False, 0, value.itemsize))
        elif isinstance(value, Buffer) or value is None:
            parameters.append(Parameter("*", True, 0, 0))
        else:
            raise TypeError(
                f"The parameter types of kernel `{kernel}` cannot be read from its source, so "
                f"give each number a type, as in np.float32(0.5). Received: {value!r}"
            )
    return convert(kernel, parameters, args)


def _pointer(parameter: Parameter, value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    if not isinstance(value, Buffer):
        raise TypeError(f"Pass an array on the source's device. Received: {_describe(value)}")
    if not _may_point_to(parameter, value.dtype):
        raise TypeError(f"Pass an array of that dtype. Received: {_describe(value)}")
    if not value.contiguous:
        raise ValueError(
            "A pointer has no strides, so pass batch.xp.ascontiguousarray(array). "
            "Received: an array that is not contiguous"
        )
    return np.uint64(value.pointer)


def _may_point_to(parameter: Parameter, dtype: np.dtype) -> bool:
    if parameter.kind == "*":
        return True
    if parameter.kind == "S":
        return dtype.itemsize == 1
    if parameter.itemsize and dtype == parameter.dtype:
        return True
    if parameter.is_number:
        return False
    # A struct: records, or the complex and half types, of its size; or plain bytes.
    is_struct = dtype.kind in "Vc" or dtype == np.float16
    return (is_struct and dtype.itemsize == parameter.size) or dtype == np.uint8


def _value(parameter: Parameter, value: Any) -> Any:
    if parameter.kind == "K":
        if not isinstance(value, Key):
            raise TypeError(
                f"Pass batch.new_key(), or in a layer draws.key(). Received: {_describe(value)}"
            )
        return np.array([tuple(value)], KEY_DTYPE)[0]
    if not parameter.is_number:
        if isinstance(value, np.generic) and value.itemsize == parameter.size:
            return value
        raise TypeError(f"Pass a NumPy scalar or record of that size. Received: {_describe(value)}")

    dtype = parameter.dtype
    if dtype.kind == "f":
        if not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"Pass a number. Received: {_describe(value)}")
        return dtype.type(value)
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"Pass an integer. Received: {_describe(value)}")
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= int(value) <= high:
        raise OverflowError(f"Declare a wider type. Received: {value}")
    return dtype.type(value)


def _describe(value: Any) -> str:
    return f"an array of {value.dtype}" if isinstance(value, Buffer) else repr(value)


def host_buffers(args: Sequence[Any]) -> list[Any]:
    return [
        Buffer(arg.ctypes.data, arg.dtype, arg.flags.forc) if isinstance(arg, np.ndarray) else arg
        for arg in args
    ]
