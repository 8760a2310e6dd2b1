"""Checks a launch's arguments as `batch.launch` does, and describes it as a `Call`."""

import dataclasses
import enum
import functools
import types
from typing import Any

import numpy as np

from keras_gpu_sources.compiled.call import calls
from keras_gpu_sources.compiled.call.calls import (
    Array,
    Buffer,
    Call,
    Packing,
    Parameter,
    PerStepValue,
    Result,
    Value,
    as_numba_takes,
)
from keras_gpu_sources.kernels import launch_checks, pitfalls
from keras_gpu_sources.kernels.c import on_cpu, parameters
from keras_gpu_sources.kernels.c.source import Stamps, require_no_variables, source_of
from keras_gpu_sources.kernels.launch import is_numba_kernel, name_of
from keras_gpu_sources.kernels.launch_checks import launch_shape
from keras_gpu_sources.kernels.random.keys import Key

PACKED = Buffer(False, 0)  # the first operand holds the numbers and keys
_UNKNOWN_LENGTH = 2**12  # stands for one in the checks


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
        self.declared: list[parameters.Parameter] | None = None
        if not is_numba_kernel(kernel):
            self._kernel = stamps.of(kernel, self._source(kernel))
            self.declared = _declared(self._kernel, on_gpu)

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
        self, args: tuple[Any, ...], rows: int | None, threads_per_row: int = 1, **options: Any
    ) -> Call:
        """`args` has an `Array` or a `Value` for each tensor. `rows=None`: the first result's."""
        if self.declared is None:
            launch_checks.check_numba_count(self._kernel, args)
            found = tuple(map(self._for_numba, args))
        else:
            launch_checks.check_count(self.name, len(self.declared), args)
            found = tuple(map(self._for_c, range(len(args)), self.declared, args))

        follows_result = rows is None and options["grid"] is None
        if rows is None:
            rows = (*self._results[0].shape, 1)[0]
            rows = rows if isinstance(rows, int) else _UNKNOWN_LENGTH
        shape = launch_shape(max(rows, 1) * threads_per_row, **options)
        examples = tuple(map(self._with_shape, calls.leaves(found)))
        pitfalls.check(self._kernel, examples, rows, options["grid"], shape)
        return Call(
            self._kernel,
            self.name,
            found,
            tuple(self._results),
            tuple(self._aliases),
            shape,
            threads_per_row if follows_result else 0,
        )

    def _source(self, kernel: Any) -> Any:
        if (source := source_of(kernel)) is None:
            raise NotImplementedError(
                f"Kernel `{self.name}` cannot run in a compiled step, because it comes from a "
                "binary, from nvcc or from a name expression. Make it with "
                "kgs.CudaKernel(code, name)."
            )
        require_no_variables(kernel)
        if getattr(kernel, "enable_cooperative_groups", False):
            raise launch_checks.cooperative_in_step(self.name)
        return source

    def _add_result(self, kind: Result, start: Buffer | None) -> Buffer:
        buffer = Buffer(True, len(self._results))
        self._results.append(kind)
        self._shapes[buffer] = kind.shape
        if start is not None:
            self._aliases.append((start.place, buffer.place))
        return buffer

    def _for_numba(self, arg: Any) -> Parameter:
        if isinstance(arg, Array | Value):
            if arg.dtype.name == "bfloat16":
                raise TypeError(
                    f"Kernel `{self.name}` was given bfloat16, which Numba's arrays do not have. "
                    'Cast it with `keras.ops.cast(x, "float32")`.'
                )
            return arg
        if isinstance(arg, enum.Enum):
            return calls.Member(arg)
        if isinstance(arg, tuple) and not isinstance(arg, Key):
            return calls.Group(type(arg), tuple(map(self._for_numba, arg)))
        return self._packed(arg, functools.partial(_numba_scalar, self.name))

    def _for_c(self, place: int, declared: parameters.Parameter, arg: Any) -> Parameter:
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

    def _with_shape(self, leaf: Array | Value) -> Any:
        if isinstance(leaf, Value):
            return None
        shape = leaf.view.shape if leaf.view else self._shapes[leaf.buffer][: leaf.ndim]
        return types.SimpleNamespace(
            shape=tuple(n if isinstance(n, int) else _UNKNOWN_LENGTH for n in shape)
        )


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
