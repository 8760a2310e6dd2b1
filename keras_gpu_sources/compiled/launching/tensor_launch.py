"""Turns the arguments of `kgs.ops.launch`, or of a layer's vector routine, into a launch."""

import dataclasses
from typing import Any, NamedTuple

import keras
import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.compiled.backends import backend
from keras_gpu_sources.compiled.call import calls, words
from keras_gpu_sources.compiled.call.calls import Description, Packing
from keras_gpu_sources.compiled.call.words import Word
from keras_gpu_sources.devices.base import is_array, require_dense
from keras_gpu_sources.handover.base import Tensor
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels.c.source import Stamps
from keras_gpu_sources.kernels.launch import name_of
from keras_gpu_sources.kernels.launch_checks import LaunchShape
from keras_gpu_sources.kernels.random.keys import KEY_DTYPE
from keras_gpu_sources.ops.draws import KeyTensor

_stamps = Stamps()


@dataclasses.dataclass(frozen=True, eq=False)
class Out:
    """An array for a kernel to fill, which `launch` returns. It starts with stale values.

    Args:
        shape: Its lengths. None stands for the same axis of the tensors that the kernel is given,
            so `Out(images.shape)` serves where the batch size is not known.
        dtype: Its dtype.
    """

    shape: Any
    dtype: Any = "float32"


@dataclasses.dataclass(frozen=True, eq=False)
class InOut:
    """An array that starts as `tensor`, and that `launch` returns. `tensor` stays as it is."""

    tensor: Any


class Threads(NamedTuple):
    grid: Any
    block: Any
    shared_memory: Any
    threads_per_row: Any


def run(kernel: Any, args: tuple[Any, ...], threads: Threads) -> tuple[Tensor, ...]:
    try:
        return _Launch(kernel, args).run(threads)
    except Exception:
        _stamps.forget()  # the user may mend a header, and try again with the same object
        raise


def run_routine(name: str, address: int, shape: tuple, dtype: str, args: list[Any]) -> Tensor:
    """See `ops/cpu/calling.py`. Each of `args` is a tensor or, like the first, some words."""

    def words_of(buffer: words.Buffer, kind: calls.Result) -> list[Word]:
        lengths = [Word(words.LENGTH, axis, buffer) for axis in range(len(kind.shape))]
        head = Word(words.POINTER, 0, buffer), Word(words.LITERAL, np.dtype(kind.dtype).itemsize)
        return [*head, *lengths, *[Word(words.LITERAL, 1)] * 4][:6]

    result = calls.Result(tuple(n if isinstance(n, int) else None for n in shape), dtype)
    taken, operands = words_of(words.Buffer(True, 0), result), list[Tensor]()
    for arg in args:
        if isinstance(arg, tuple):
            taken += [Word(words.LITERAL, number) for number in arg]
        else:
            taken += words_of(words.Buffer(False, len(operands)), kind_of(arg))
            operands.append(arg)
    routine, one = calls.Routine(address, tuple(taken)), LaunchShape((1, 1, 1), (1, 1, 1), 0, 1)
    call = calls.Call(routine, name, (), (result,), (), one, threads_per_row=args[0][1])
    return backend.run(call, operands, [shape])[0]


def kind_of(tensor: Tensor) -> calls.Result:
    if getattr(tensor.shape, "rank", 0) is None:
        raise ValueError(
            "A kernel needs to know how many axes each tensor has. Give this one a shape with "
            f"`tf.ensure_shape`. Received: {tensor}"
        )
    return calls.Result(tuple(tensor.shape), keras.backend.standardize_dtype(tensor.dtype))


def read(description: Description, tensor: Tensor) -> words.Array | words.Value:
    """A tensor that a kernel only reads."""
    kind = kind_of(tensor)
    buffer, dtype = description.read(tensor, kind), np.dtype(kind.dtype)
    return words.Array(buffer, dtype, len(kind.shape)) if kind.shape else words.Value(buffer, dtype)


class _Launch:
    def __init__(self, kernel: Any, args: tuple[Any, ...]) -> None:
        self._name = name_of(kernel)
        self._tensors: list[Tensor] = []
        self._keys: list[Tensor] = []
        self._args = calls.map_leaves(self._with_tensors, args)
        self._packing = Packing()
        on_gpu = backend.uses_gpu(self._tensors + self._keys)
        self._description = Description(kernel, self._packing, _stamps, on_gpu)
        self._shapes: list[tuple] = []

    def run(self, threads: Threads) -> tuple[Tensor, ...]:
        args = calls.map_leaves(self._described, self._args)
        if not self._shapes:
            raise ValueError(
                f"Kernel `{self._name}` has nothing to write to, since tensors are read-only. Pass "
                "`kgs.ops.Out(shape)` or `kgs.ops.InOut(tensor)` for each array that it writes."
            )
        call = self._description.finish(args, None, *_checked(threads))
        operands = [backend.constant(self._packing.constants(), self._tensors + self._keys)]
        operands += self._description.operands
        copies = [
            _lengths(operands[i]) for i, result in call.aliases if result >= len(self._shapes)
        ]
        return tuple(backend.run(call, operands, self._shapes + copies)[: len(self._shapes)])

    def _with_tensors(self, arg: Any) -> Any:
        if isinstance(arg, InOut):
            return InOut(self._tensor(arg.tensor))
        if backend.is_symbolic_length(arg):
            return keras.ops.convert_to_tensor(arg)
        if isinstance(arg, KeyTensor):
            arg = KeyTensor(arg.words)  # a traced routine's key makes its tensor when asked
            self._keys.append(arg.words)
        elif not isinstance(arg, np.generic) and (is_array(arg) or isinstance(arg, list)):
            return self._tensor(arg)
        return arg

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, keras.Variable | TensorLike):
            value = value.value
        if isinstance(value, keras.KerasTensor):
            raise TypeError(
                "`kgs.ops.launch` takes no symbolic `KerasTensor`. Call it in a layer's `call`, or "
                "in a `keras.layers.Lambda`."
            )
        require_dense(value)
        if not keras.ops.is_tensor(value):
            raise TypeError(
                f"Kernel `{self._name}` takes the backend's tensors, numbers, keys, and "
                "tuples of these. Convert an array with `keras.ops.convert_to_tensor`, once and "
                f"not at each step. Received: {type(value).__module__}.{type(value).__qualname__}"
            )
        self._tensors.append(value)
        return value

    def _described(self, arg: Any) -> Any:
        description = self._description
        if isinstance(arg, KeyTensor):
            return words.Value(description.read(arg.words, kind_of(arg.words)), KEY_DTYPE)
        if isinstance(arg, InOut):
            kind, shape, start = kind_of(arg.tensor), _lengths(arg.tensor), arg.tensor
        elif isinstance(arg, Out):
            given, start = arg.shape if np.iterable(arg.shape) else (arg.shape,), None
            shape = tuple(self._length(arg, axis, length) for axis, length in enumerate(given))
            known = tuple(None if keras.ops.is_tensor(length) else length for length in shape)
            kind = calls.Result(known, dtype_of(arg))
        else:
            return read(description, arg) if keras.ops.is_tensor(arg) else arg
        self._shapes.append(shape)
        return words.Array(description.write(kind, start), np.dtype(kind.dtype), len(shape))

    def _length(self, out: Out, axis: int, length: Any) -> Any:
        if length is None:
            length = length_like(self._tensors, axis, out)
        is_symbolic = backend.is_symbolic_length(length)
        return length if is_symbolic else arguments.whole_number("shape", length, minimum=0)


def length_like(tensors: list[Tensor], axis: int, out: Out) -> Any:
    """What None stands for in the shape of `out`."""
    tensors = [tensor for tensor in tensors if len(tensor.shape) > axis]
    if not tensors:
        arguments.refuse("shape", "known, or that of a tensor which the kernel takes", out.shape)
    unknown = (tensor for tensor in tensors if tensor.shape[axis] is None)
    return _lengths(next(unknown, tensors[0]))[axis]


def _lengths(tensor: Tensor) -> tuple:
    return tuple(keras.ops.shape(tensor))


def dtype_of(out: Out) -> str:
    try:
        dtype = keras.backend.standardize_dtype(out.dtype)
        is_numeric = np.dtype(dtype).kind in "biufc" or dtype == "bfloat16"
    except (TypeError, ValueError):
        is_numeric = False
    if not is_numeric:
        arguments.refuse("dtype", 'a numeric dtype, such as "float32"', out.dtype, TypeError)
    if not backend.holds(dtype):
        arguments.refuse("dtype", "at most 32 bits wide, unless JAX_ENABLE_X64=1 is set", dtype)
    return dtype


def _checked(threads: Threads) -> Threads:
    if any(map(keras.ops.is_tensor, keras.tree.flatten(threads))):
        raise TypeError(
            "`grid`, `block`, `shared_memory` and `threads_per_row` must be Python integers. Where "
            "the batch size is not known, pass `threads_per_row` in place of `grid`."
        )
    per_row = arguments.whole_number("threads_per_row", threads.threads_per_row, 1, 2**31)
    if threads.grid is not None and per_row != 1:
        arguments.refuse("threads_per_row", "left out when there is a `grid`", per_row)
    return threads._replace(threads_per_row=per_row)
