"""The `batch` of a source with compiled=True and its arrays, the same in and out of the step."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Protocol

import keras
import numpy as np

from keras_gpu_sources.compiled.step.step_args import StepNumber
from keras_gpu_sources.devices.base import Array, Shape, is_array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.launch_checks import DEFAULT_BLOCK

USE_KERAS_OPS = (
    "With compiled=True the routine runs inside the model's step, where NumPy and CuPy cannot. "
    "Compute with `keras.ops`, as in `keras.ops.sum(x, axis=1)`, or in a kernel, or use "
    "compiled=False."
)


class Change(NamedTuple):
    """One step from an array to a view of it."""

    kind: str  # "reshape", "transpose" or "index"
    argument: tuple[Any, ...]


class Memory(Protocol):
    """What an array and all its views share."""

    def tensor(self, array: "TracedArray") -> Any: ...

    def changed(self, array: "TracedArray", change: Change, result: Array) -> "TracedArray": ...

    def row(self, array: "TracedArray", index: StepNumber) -> "TracedArray": ...


class TracedArray(TensorLike):
    """`array` is the real one, or while tracing a host array with the same shape and strides."""

    def __init__(self, memory: Memory, array: Array, changes: tuple[Change, ...] = ()) -> None:
        self.memory, self.array, self.changes = memory, array, changes

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def flags(self) -> Any:
        return self.array.flags

    @property
    def value(self) -> Any:
        return self.memory.tensor(self)

    @property
    def T(self) -> "TracedArray":
        return self.transpose()

    def reshape(self, *shape: Any) -> "TracedArray":
        result = self.array.reshape(*shape)
        return self.memory.changed(self, Change("reshape", result.shape), result)

    def ravel(self) -> "TracedArray":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> "TracedArray":
        result = self.array.transpose(*axes)
        order = np.ravel(axes) % self.ndim if axes else range(self.ndim)[::-1]
        return self.memory.changed(self, Change("transpose", tuple(map(int, order))), result)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if parts and isinstance(parts[0], StepNumber):
            return self.memory.row(self, parts[0])[parts[1:]]
        parts = tuple(map(_plain_index, parts))
        if Ellipsis not in parts:
            parts += (Ellipsis,)  # or NumPy would give a number, and no view
        return self.memory.changed(self, Change("index", parts), self.array[parts])

    def __len__(self) -> int:
        return len(self.array)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __getattr__(self, name: str) -> NoReturn:
        advice = f" {USE_KERAS_OPS}" if hasattr(np.ndarray, name) else ""
        raise AttributeError(f"A traced array has no `{name}`.{advice}")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"A traced array has no arithmetic of its own, and no values yet. {USE_KERAS_OPS}"
        )

    __hash__ = object.__hash__


def _plain_index(part: Any) -> Any:
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        return slice(*(None if end is None else operator.index(end) for end in ends))
    if isinstance(part, bool) or not isinstance(part, int | np.integer | StepNumber):
        raise TypeError(
            "A traced array takes integers and slices as indices. For others use `keras.ops.take` "
            f"or `keras.ops.where`. Received: {part!r}"
        )
    return operator.index(part)


def _refuse_arithmetic() -> None:
    """XLA rounds otherwise than NumPy does, so these could not give compiled=False's batches."""
    binary = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
    others = "lt le gt ge eq ne neg pos abs invert bool int float setitem".split()  # noqa: SIM905
    protocols = ["array", "array_ufunc"]
    for name in (*(side + name for name in binary for side in ("", "r", "i")), *others, *protocols):
        setattr(TracedArray, f"__{name}__", TracedArray._refuse)  # noqa: SLF001


_refuse_arithmetic()


class TracedBatch(Batch):
    """A subclass supplies the memory and the launches."""

    _is_open = True

    def __init__(self, size: int, epoch: int | None) -> None:
        self.size, self.epoch = size, epoch
        self._seeds_given, self._trace = 0, active_handover().current_trace()

    @property
    def xp(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(f"There is no `batch.xp`. {USE_KERAS_OPS}")

    @property
    def stream(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "With compiled=True there is no `batch.stream`: kernels run on the framework's own. "
            "Start them with `batch.launch`, or use compiled=False."
        )

    def asarray(self, value: Any) -> TracedArray:
        self._require_open()
        if isinstance(value, TracedArray):
            return value
        if isinstance(value, TensorLike | keras.Variable):
            value = value.value
        if not keras.ops.is_tensor(value):
            raise TypeError(
                "With compiled=True `batch.asarray`, and a distribution's array of parameters, "
                "take only tensors and the batch's own arrays: others would stay as they were when "
                "the routine was traced. Pass a constant as `batch.resident(array)`, or use "
                f"compiled=False. Received: {type(value)}"
            )
        return self._array_of(value)

    def astensor(self, array: Any) -> Tensor:
        return self.asarray(array).value

    def run(self, routine: Callable[[Batch], Any]) -> Any:
        try:
            return self._finish(routine(self))
        except Exception as error:
            if "__jax_array__" in str(error):
                raise TypeError(
                    "This operation takes only a tensor. Give it `keras.ops.convert_to_tensor(x)`."
                ) from error
            # How JAX and TensorFlow say that NumPy was given the result of `keras.ops`.
            if type(error).__name__.startswith("Tracer") or "symbolic" in str(error):
                raise TypeError(
                    f"The routine read the values of a tensor. {USE_KERAS_OPS}"
                ) from error
            raise
        finally:
            self._is_open = False

    def _launch_threads(self, kernel: Any, args: tuple[Any, ...], rows: int) -> None:
        self.launch(kernel, *args, grid=-(-rows // DEFAULT_BLOCK))

    def _array_of(self, tensor: Tensor) -> TracedArray:
        raise NotImplementedError

    def _finish(self, result: Any) -> Any:
        raise NotImplementedError

    def _require_open(self) -> None:
        if not self._is_open:
            raise self._used_too_late()

    def _used_too_late(self) -> RuntimeError:
        return RuntimeError(
            "A batch, or an array of it, was used after its routine returned. With compiled=True "
            "nothing lasts from one step to the next. Use the `batch` that each call gets, or "
            "compiled=False."
        )

    def _refuse_foreign(self, kernel: str, arg: Any) -> None:
        if isinstance(arg, TracedArray | np.generic) or not is_array(arg):
            return
        raise TypeError(
            f"{launch_checks.unusable(kernel, arg)}. With compiled=True a kernel cannot use an "
            "array that the routine keeps."
        )
