"""Checks a traced launch as `batch.launch` would, and describes all but its buffers' contents."""

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numba
import numpy as np

from keras_gpu_sources.compiled.call import words
from keras_gpu_sources.compiled.call.words import Array, Buffer, Value
from keras_gpu_sources.kernels import launch_checks, pitfalls
from keras_gpu_sources.kernels.c import on_cpu, parameters
from keras_gpu_sources.kernels.c.source import Stamps, require_no_variables, source_of
from keras_gpu_sources.kernels.launch import is_numba_kernel, name_of
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE, Key, PerStepValue

PACKED = Buffer(False, 0)  # the first operand holds the numbers and keys
_UNKNOWN_LENGTH = 2**12  # stands for one in the checks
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


def map_leaves(function: Callable[[Any], Any], arg: Any) -> Any:
    """`arg` with `function` applied to all that is not a tuple. A key counts as a leaf."""
    if isinstance(arg, tuple) and not isinstance(arg, Key):
        return launch_checks.tuple_of(type(arg), [map_leaves(function, item) for item in arg])
    return function(arg)


class Result(NamedTuple):
    """A result as the framework holds it. None is a length that is known only when it runs."""

    shape: tuple[int | None, ...]
    dtype: str


class Routine(NamedTuple):
    """A function for the CPU that is an entry as it stands, and the words that it takes."""

    address: int
    words: tuple[words.Word, ...]


@dataclasses.dataclass(frozen=True)
class Call:
    kernel: Any  # a Numba kernel, a `CudaKernel` with its headers' stamp, or a `Routine`
    name: str
    parameters: tuple[Array | Value, ...]  # in order, out of any tuples
    results: tuple[Result, ...]
    aliases: tuple[tuple[int, int], ...]  # (operand, the result that starts as its copy)
    shape: launch_checks.LaunchShape
    # If not 0, the grid along x is that of so many threads for each row of the first result.
    threads_per_row: int = 0
    # For Numba: host arguments of the right types, what tells those types apart, and the members
    # of enumerations among them.
    examples: tuple = dataclasses.field(default=(), compare=False)
    kinds: Hashable = None
    members: tuple = ()

    def signature(self) -> words.Signature:
        is_pointer = tuple(word.kind == words.POINTER for word in words.for_numba(self.parameters))
        return words.Signature(tuple(map(numba.typeof, self.examples)), self.members, is_pointer)


class Description:
    """Collects the buffers of one launch. A tensor is any object here: nothing reads it."""

    def __init__(self, kernel: Any, packing: Packing, stamps: Stamps, on_gpu: bool) -> None:
        self.name = name_of(kernel)
        self.operands: list[Any] = []  # after `PACKED`
        self._kernel, self._packing = kernel, packing
        self._results: list[Result] = []
        self._aliases: list[tuple[int, int]] = []
        self._shapes: dict[Buffer, tuple[int | None, ...]] = {}
        self._exposed: dict[Buffer, Result] = {}
        self._parameters: list[Array | Value] = []
        self._members: list[enum.Enum] = []
        self._declared: list[parameters.Parameter] | None = None
        if not is_numba_kernel(kernel):
            self._kernel = stamps.of(kernel, _source(kernel))
            self._declared = _declared(self._kernel, on_gpu)

    def read(self, tensor: Any, kind: Result, is_guarded: bool = True) -> Buffer:
        """An operand. If it is guarded, CUDA C that could write to it gets a copy."""
        self.operands.append(tensor)
        buffer = Buffer(False, len(self.operands))
        self._shapes[buffer] = kind.shape
        if is_guarded:
            self._exposed[buffer] = kind
        return buffer

    def write(self, kind: Result, start: Any = None) -> Buffer:
        """A result, which starts as the tensor `start` if there is one."""
        return self._add_result(kind, None if start is None else self.read(start, kind))

    def finish(
        self, args: tuple, rows: int | None, grid: Any, block: Any, shared: Any, per_row: int = 1
    ) -> Call:
        """`args` has an `Array` or a `Value` for each tensor. `rows=None`: the first result's."""
        if self._declared is None:
            launch_checks.check_numba_count(self._kernel, args)
            examples = map_leaves(self._for_numba, args)
        else:
            launch_checks.check_count(self.name, len(self._declared), args)
            examples = ()
            self._parameters += map(self._for_c, range(len(args)), self._declared, args)
        follows_result = rows is None and grid is None
        if rows is None:
            rows = _known(self._results[0].shape or (1,))[0]
        shape = launch_checks.launch_shape(max(rows, 1) * per_row, grid, block, shared)
        arrays = [
            types.SimpleNamespace(shape=p.shape or _known(self._shapes[p.buffer][: p.ndim]))
            for p in self._parameters
            if isinstance(p, Array)
        ]
        pitfalls.check(self._kernel, tuple(arrays), rows, grid, shape)
        return Call(
            self._kernel,
            self.name,
            tuple(self._parameters),
            tuple(self._results),
            tuple(self._aliases),
            shape,
            per_row if follows_result else 0,
            examples,
            launch_checks.host_signature(self.name, examples),
            tuple(self._members),
        )

    def _add_result(self, kind: Result, start: Buffer | None) -> Buffer:
        buffer = Buffer(True, len(self._results))
        self._results.append(kind)
        self._shapes[buffer] = kind.shape
        if start is not None:
            self._aliases.append((start.place, buffer.place))
        return buffer

    def _for_numba(self, arg: Any) -> Any:
        """Notes the parameter, and gives a host value of its type."""
        if isinstance(arg, enum.Enum):
            self._members.append(arg)
            return arg
        if not isinstance(arg, Array | Value):
            arg = self._packed(arg, functools.partial(_numba_scalar, self.name))
        if arg.dtype.name == "bfloat16":
            raise TypeError(
                f"Kernel `{self.name}` was given bfloat16, which Numba's arrays do not have. "
                'Cast it with `keras.ops.cast(x, "float32")`.'
            )
        self._parameters.append(arg)
        return arg.example()

    def _for_c(self, place: int, declared: parameters.Parameter, arg: Any) -> Array | Value:
        convert = functools.partial(parameters.convert_one, self.name, place, declared)
        if isinstance(arg, Array):
            convert(parameters.Buffer(0, arg.dtype, arg.layout != "A"))
            if arg.buffer in self._exposed and not declared.is_const:
                # A write would change a tensor that other operations read.
                copy = self._add_result(self._exposed[arg.buffer], arg.buffer)
                return dataclasses.replace(arg, buffer=copy)
            return arg
        if not isinstance(arg, Value):
            return self._packed(arg, convert)
        if convert(arg.example()).dtype != arg.dtype:
            raise TypeError(
                f"Argument {place + 1} of kernel `{self.name}` is declared as {declared}, and a "
                "tensor must have that very dtype. Convert it with `keras.ops.cast`. Received: a "
                f"tensor of {arg.dtype}"
            )
        return arg

    def _packed(self, value: Any | PerStepValue, convert: Any) -> Value:
        slot = self._packing.add(value, convert)
        return Value(PACKED, slot.dtype, slot.offset)


def _source(kernel: Any) -> Any:
    if (source := source_of(kernel)) is None:
        raise NotImplementedError(
            f"Kernel `{name_of(kernel)}` cannot run in a compiled step, because it comes from a "
            "binary, from nvcc or from a name expression. Make it with kgs.CudaKernel(code, name)."
        )
    require_no_variables(kernel)
    if getattr(kernel, "enable_cooperative_groups", False):
        raise launch_checks.cooperative_in_step(name_of(kernel))
    return source


def _known(shape: tuple) -> tuple[int, ...]:
    return tuple(n if isinstance(n, int) else _UNKNOWN_LENGTH for n in shape)


def _numba_scalar(kernel: str, value: Any) -> Any:
    launch_checks.host_signature(kernel, (value,))
    if isinstance(value, np.ndarray):
        raise launch_checks.unusable(kernel, value)
    return as_numba_takes(value)


def _declared(kernel: Any, on_gpu: bool) -> list[parameters.Parameter] | None:
    if not on_gpu:
        return on_cpu.program(kernel).parameters
    from keras_gpu_sources.kernels.c import on_gpu as c_on_gpu

    return c_on_gpu.prepare(kernel)[1]
