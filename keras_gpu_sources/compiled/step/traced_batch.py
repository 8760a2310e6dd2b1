"""The `batch` of a source with compiled=True and its arrays, the same in and out of the step."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import keras
import numpy as np
import numpy.typing as npt
import optree

from keras_gpu_sources.compiled.call.calls import map_leaves
from keras_gpu_sources.compiled.step.step_args import ARITHMETIC, OTHER_OPS, StepNumber
from keras_gpu_sources.devices.base import Array, Device, ShapeLike, is_array
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.keras_internals.tensor_like import TensorLike
from keras_gpu_sources.kernels import launch_checks
from keras_gpu_sources.kernels.launch import name_of

USE_KERAS_OPS = (
    "With compiled=True the routine runs inside the model's step, where NumPy and CuPy cannot. "
    "Compute with `keras.ops`, as in `keras.ops.sum(x, axis=1)`, or in a kernel, or use "
    "compiled=False."
)


class Change(NamedTuple):
    """One step from an array to a view of it."""

    kind: str  # "reshape", "transpose" or "index"
    argument: tuple[Any, ...]


def _of_array(name: str) -> Any:
    return property(operator.attrgetter(f"array.{name}"))


class TracedArray(TensorLike):
    """`array` is the real one, or while tracing a host array with the same shape and strides.

    While tracing, `cell` is what it shares with its views, and `changes` lead from that to it.
    """

    def __init__(
        self, batch: "TracedBatch", array: Array, cell: Any = None, changes: tuple[Change, ...] = ()
    ) -> None:
        self.batch, self.array, self.cell, self.changes = batch, array, cell, changes

    shape, dtype = _of_array("shape"), _of_array("dtype")
    ndim, size, flags = _of_array("ndim"), _of_array("size"), _of_array("flags")

    @property
    def value(self) -> Any:
        return self.batch.tensor_of(self)

    @property
    def T(self) -> "TracedArray":
        return self.transpose()

    def reshape(self, *shape: Any) -> "TracedArray":
        result = self.array.reshape(*shape)
        return self.batch.view_of(self, Change("reshape", result.shape), result)

    def ravel(self) -> "TracedArray":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> "TracedArray":
        result = self.array.transpose(*axes)
        order = np.ravel(axes) % self.ndim if axes else range(self.ndim)[::-1]
        return self.batch.view_of(self, Change("transpose", tuple(map(int, order))), result)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if parts and isinstance(parts[0], StepNumber):
            return self.batch.row_of(self, parts[0])[parts[1:]]
        parts = tuple(map(_plain_index, parts))
        if Ellipsis not in parts:
            parts += (Ellipsis,)  # or NumPy would give a number, and no view
        return self.batch.view_of(self, Change("index", parts), self.array[parts])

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


# XLA rounds otherwise than NumPy does, so these could not give compiled=False's batches.
for _name in (
    *(side + name for name in (*ARITHMETIC, "matmul") for side in ("", "r", "i")),
    *(*OTHER_OPS, "bool", "int", "float", "setitem", "array", "array_ufunc"),
):
    setattr(TracedArray, f"__{_name}__", TracedArray._refuse)  # noqa: SLF001


class TracedBatch(Batch, ABC):
    """A subclass supplies the memory and the launches."""

    _is_open = True

    def __init__(self, size: int, epoch: int | None, device: Device) -> None:
        self.size, self.epoch, self._device, self._device_name = size, epoch, device, device.name
        self._keys_given = self._seeds_given = 0
        self._trace = active_handover().current_trace()

    @abstractmethod
    def tensor_of(self, array: TracedArray) -> Tensor: ...

    @abstractmethod
    def _array_of(self, tensor: Tensor) -> TracedArray: ...

    @abstractmethod
    def _finish(self, result: Any) -> Any: ...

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

    def view_of(self, array: TracedArray, change: Change, result: Array) -> TracedArray:
        return TracedArray(self, result)

    def row_of(self, array: TracedArray, index: StepNumber) -> TracedArray:
        raise _used_too_late()  # only while tracing is `batch.step` no plain integer

    def _launch_threads(self, kernel: Any, args: tuple[Any, ...], rows: int) -> None:
        self.launch(kernel, *args, grid=-(-rows // launch_checks.DEFAULT_BLOCK))

    def _require_open(self, array: TracedArray | None = None) -> None:
        if not self._is_open or (array is not None and array.batch is not self):
            raise _used_too_late()

    def _refuse_foreign(self, kernel: Any, arg: Any) -> None:
        if is_array(arg) and not isinstance(arg, np.generic | StepNumber):
            raise TypeError(
                f"{launch_checks.unusable(name_of(kernel), arg)}. With compiled=True a kernel "
                "cannot use an array that the routine keeps."
            )


def _used_too_late() -> RuntimeError:
    return RuntimeError(
        "A batch, or an array of it, was used after its routine returned. With compiled=True "
        "nothing lasts from one step to the next. Use the `batch` that each call gets, or "
        "compiled=False."
    )


class OnDevice(TracedBatch):
    """Runs the routine as an ordinary one, for `at`, `predict`, torch and the comparison."""

    def __init__(self, batch: Batch, workspace: Workspace) -> None:
        super().__init__(batch.size, batch.epoch, workspace.device)
        self.step, self.offset, self._batch = batch.step, batch.offset, batch
        self._given_workspace = workspace

    @property
    def seed(self) -> int:
        return self._batch.seed

    def run_with(self, routine: Callable[..., Any], *given: list[Array]) -> Any:
        """Calls `routine(batch, *given)`, with the given arrays as traced ones."""
        wrapped = [[TracedArray(self, array) for array in arrays] for arrays in given]
        with active_handover().computing_on(self._device.name):  # for `keras.ops`
            return self.run(lambda batch: routine(batch, *wrapped))

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return TracedArray(self, self._batch.empty(shape, dtype))

    def zeros(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return TracedArray(self, self._batch.zeros(shape, dtype))

    def resident(self, array: np.ndarray) -> TracedArray:
        return TracedArray(self, self._batch.resident(array))

    def new_key(self) -> Any:
        return self._batch.new_key()

    def launch(self, kernel: Any, *args: Any, **options: Any) -> None:
        def plain(arg: Any) -> Any:
            if isinstance(arg, TracedArray):
                self._require_open(arg)
                return arg.array
            if not keras.ops.is_tensor(arg):
                self._refuse_foreign(kernel, arg)
                return arg
            if not (source := self._device.adopt(arg)).ndim:
                return self._device.to_host(source)[()]
            self._device.copy(copy := self._batch.empty(source.shape, source.dtype), source)
            if isinstance(copy, np.ndarray):
                copy.flags.writeable = False  # as a tensor is in the step
            return copy

        self._batch.launch(kernel, *map_leaves(plain, args), **options)

    def tensor_of(self, array: TracedArray) -> Tensor:
        """A copy, since a later launch may change the array."""
        self._require_open()
        return self._batch.astensor(array.array)

    def _fault_counter(self) -> TracedArray:
        return TracedArray(self, super()._fault_counter())

    def _array_of(self, tensor: Tensor) -> TracedArray:
        return TracedArray(self, self._batch.asarray(tensor))

    def _finish(self, result: Any) -> Any:
        return optree.tree_map(lambda x: x.array if isinstance(x, TracedArray) else x, result)
