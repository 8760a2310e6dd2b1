"""Traces a routine: each launch becomes an operation, and each number one of the step's arguments.

A tensor cannot change, so an array is a cell whose tensor each launch replaces. With no `step_args`
nothing is computed, and what is left is the log, which tells one trace from another.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import numpy.typing as npt

from keras_gpu_sources.compiled.call import calls
from keras_gpu_sources.compiled.call.calls import Packing, PerStepValue, Slot, as_numba_takes
from keras_gpu_sources.compiled.call.describing import Description
from keras_gpu_sources.compiled.launching import launcher, tensor_launch
from keras_gpu_sources.compiled.step.loops import loops
from keras_gpu_sources.compiled.step.step_args import (
    OFFSET,
    SEED,
    STEP,
    Formula,
    StepId,
    StepKey,
    StepNumber,
    StepRows,
)
from keras_gpu_sources.compiled.step.traced_batch import Change, TracedArray, TracedBatch
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import faults, outputs, workspace
from keras_gpu_sources.feed.batch import SEED_DTYPE, ShapeLike, as_dtype, as_shape
from keras_gpu_sources.feed.workspace import Constant
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.kernels.c.source import Stamps
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random import keys
from keras_gpu_sources.ops.native import native


class Storage(NamedTuple):
    dtype: str
    tail: tuple[int, ...]  # the further axis, if there is one

    @classmethod
    def of(cls, dtype: np.dtype, is_resident: bool = False) -> "Storage":
        is_number = dtype.kind in "biufc" or dtype.name == "bfloat16"
        # TensorFlow would take a GPU's int32 for host memory, if it came from outside the step.
        if is_number and launcher.holds(dtype.name) and not (is_resident and dtype == np.int32):
            return cls(dtype.name, ())
        if dtype.itemsize % 4:
            return cls("uint8", (dtype.itemsize,))
        return cls("uint32", (dtype.itemsize // 4,))

    def view(self, array: Array) -> Array:
        """A C-ordered array of either device, as it is held."""
        return array.reshape(-1).view(self.dtype).reshape(*array.shape, *self.tail)

    def change(self, tensor: Any, change: Change) -> Any:
        kind, argument = change
        if kind == "reshape":
            return native.reshape(tensor, (*argument, *self.tail))
        if kind == "transpose":
            return native.transpose(tensor, (*argument, *(len(argument) for _ in self.tail)))
        return tensor[(*argument, *(slice(None) for _ in self.tail))]


@cached
@cuda.jit
def convert(target: Array, source: Array) -> None:
    """Only a kernel can read what is held as words."""
    i = cuda.grid(1)
    if i < target.shape[0]:
        target[i] = source[i]


class NeedsTensors(BaseException):
    """The routine computes with `keras.ops`, which only the framework can trace."""


class _Cell:
    def __init__(self, batch: "InStep", number: int, whole: np.ndarray, kind: Storage) -> None:
        self.batch, self.number, self.whole, self.kind = batch, number, whole, kind
        self.held = calls.Result((*whole.shape, *kind.tail), kind.dtype)
        self.content: Tensor | None = None
        self.is_written = self.is_constant = False

    def tensor(self, array: TracedArray) -> Tensor:
        return self.batch.tensor_of(array)

    def changed(self, array: TracedArray, change: Change, result: Array) -> TracedArray:
        changed = TracedArray(self, result, (*array.changes, change))
        if result.size and not np.may_share_memory(result, self.whole):  # NumPy has copied it
            return self.batch.copy_of(changed)
        return changed

    def row(self, array: TracedArray, index: StepNumber) -> TracedArray:
        return self.batch.copy_of(array, index.apply(_place_among, index, len(array)))


def _place_among(index: int, length: int) -> int:
    return range(length)[index]


class InStep(TracedBatch):
    """`step_args` and `constants` are tensors. With no `constants`, those are zeros.

    The constants are the arrays that `data` gives, if `gather` is called, and then the residents.
    """

    def __init__(
        self,
        rows: int,
        epoch: int | None,
        step_id: StepId,
        *,
        is_shared: bool,
        device: Device,
        stamps: Stamps,
        step_args: Tensor | None = None,
        constants: Sequence[Tensor] | None = None,
    ) -> None:
        super().__init__(rows, epoch)
        self.log: list[Hashable] = []
        self.packing = Packing()
        self.residents: list[np.ndarray] = []
        self.data: Callable[[Device], list[Constant]] | None = None
        self._step_id, self._stamps = step_id, stamps
        self._opened, self._device = device, device.name
        self._step_args, self._constants, self._is_shared = (
            step_args,
            iter(constants or ()),
            is_shared,
        )
        self._resident_arrays: dict[int, TracedArray] = {}
        self._slots: dict[int, Slot] = {}
        self._cell_count = self._keys_given = 0
        self._counter: TracedArray | None = None
        self.step = self._number("batch.step", STEP)
        self.offset = self._number("batch.offset", OFFSET) if is_shared else 0

    @property
    def seed(self) -> Any:
        return self._number("batch.seed", SEED)

    @property
    def device(self) -> str:
        if self._is_shared:
            raise TypeError(
                "With compiled=True one trace serves all replicas, so there is no `batch.device`. "
                "Use compiled=False."
            )
        return str(self._device)

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return self._new(as_shape(shape), as_dtype(dtype))

    def zeros(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        array = self.empty(shape, dtype)
        self._content(array)
        return array

    def resident(self, array: np.ndarray) -> TracedArray:
        if id(array) not in self._resident_arrays:
            workspace.require_constant(array)
            traced = self._new(array.shape, array.dtype.newbyteorder("="), is_resident=True)
            cell = self._cell_of(traced)
            cell.content = self._next_constant(*cell.held)
            cell.is_constant = cell.is_written = True
            self.residents.append(array)
            self._resident_arrays[id(array)] = traced
        return self._resident_arrays[id(array)]

    def gather(
        self, data: Callable[[Device], list[Constant]], chosen: Callable[[range, int], np.ndarray]
    ) -> list[TracedArray]:
        """The rows of each array that `chosen(steps, offset)` names. Call it before all else."""
        self.data, places, gathered = data, None, []
        first = self._slot_of(StepRows(self.size, chosen), lambda row: row).offset // 4
        if self._step_args is not None:
            places = loops.bitcast(self._step_args[first : first + self.size], "int32")
        with self._opened.activate():
            arrays = [each.copy for each in data(self._opened)]
        for array in arrays:
            dtype = array.dtype.newbyteorder("=")
            gathered.append(self._new((self.size, *array.shape[1:]), dtype, is_resident=True))
            cell = self._cell_of(gathered[-1])
            whole = self._next_constant((len(array), *cell.held.shape[1:]), cell.held.dtype)
            cell.content = None if whole is None else native.take(whole, places)
            cell.is_written = True
        return gathered

    def new_key(self) -> Any:
        self._keys_given += 1
        return StepKey(self._keys_given - 1, self._key_tensor)

    def launch(
        self,
        kernel: Any,
        *args: Any,
        grid: ShapeLike | None = None,
        block: ShapeLike | None = None,
        shared_memory: int = 0,
    ) -> None:
        self._require_open()
        description = Description(kernel, self.packing, self._stamps, self._device.kind == "cuda")
        buffers: dict[_Cell, calls.Buffer] = {}

        def described(arg: Any) -> Any:
            if isinstance(arg, TracedArray):
                cell = self._cell_of(arg)
                if cell not in buffers and cell.is_constant:
                    buffers[cell] = description.read(cell, cell.held, is_guarded=False)
                elif cell not in buffers:
                    buffers[cell] = description.write(cell.held, cell if cell.is_written else None)
                return calls.Array(buffers[cell], arg.dtype, arg.ndim, _view(arg, cell))
            if keras.ops.is_tensor(arg):
                self._require_tensors()
                return tensor_launch.read(description, arg)
            if not isinstance(arg, StepNumber):
                self._refuse_foreign(description.name, arg)
            return arg

        args = calls.map_leaves(described, args)
        written = [cell for cell, buffer in buffers.items() if buffer.is_result]
        if not written:
            raise ValueError(
                f"Kernel `{description.name}` has nothing to write to, since tensors and resident "
                "arrays are read-only. Give it an array from `batch.empty` or `batch.zeros`."
            )
        call = description.finish(
            args, self.size, grid=grid, block=block, shared_memory=shared_memory
        )
        self.log.append((call, tuple(cell.number for cell in buffers)))
        if self._step_args is not None:
            operands = [x.content if isinstance(x, _Cell) else x for x in description.operands]
            results = launcher.run(
                call, [self._step_args, *operands], [r.shape for r in call.results]
            )
            for cell, result in zip(written, results, strict=False):
                cell.content = result
        for cell in written:
            cell.is_written = True

    def tensor_of(self, array: TracedArray) -> Tensor:
        self._cell_of(array)
        self._require_tensors()
        return self._content(self._readable(array))

    def copy_of(self, array: TracedArray, row: StepNumber | None = None) -> TracedArray:
        """A new array with what `array`, or that row of it, holds now."""
        original = self._cell_of(array)
        copy = self._new(array.shape[row is not None :], array.dtype, kind=original.kind)
        cell, content = self._cell_of(copy), self._content(array)
        if row is not None:
            place = self._read_number(row)
            content = None if content is None else native.take(content, place)
        # A write to a row would not reach the array that it is a view of in NumPy.
        cell.content, cell.is_written, cell.is_constant = content, True, row is not None
        return copy

    def _array_of(self, tensor: Tensor) -> TracedArray:
        self._require_tensors()
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        array = self._new(as_shape(tuple(tensor.shape)), np.dtype(dtype), kind=Storage(dtype, ()))
        cell = self._cell_of(array)
        cell.content, cell.is_written = loops.convert(tensor), True
        return array

    def _next_constant(self, shape: tuple, dtype: str) -> Tensor | None:
        tensor = next(self._constants, None)
        return (
            loops.zeros(shape, dtype) if tensor is None and self._step_args is not None else tensor
        )

    def _seed_words(self, index: int) -> Tensor:
        number = self._number("batch.keras_seed()", Formula(keys.make_keras_seed, (SEED, index)))
        first = self._slot_of(number, np.uint64).offset // 4
        return loops.bitcast(self._require_tensors()[first : first + 2], SEED_DTYPE)

    def _fault_counter(self) -> TracedArray:
        if self._counter is None:
            self._counter = self.zeros(2, "int32")
        return self._counter

    def _is_on_gpu(self) -> bool:
        return self._device.kind == "cuda"

    def _finish(self, result: Any) -> Any:
        """The batch, and the counter of faults if anything can write to it."""
        leaves, structure = outputs.flatten(result)
        self.log.append(structure)
        self.returned = leaves, structure
        data = structure.unflatten(map(self._output, leaves))
        return data, None if self._counter is None else self._content(self._counter)

    def _output(self, leaf: Any) -> Tensor | None:
        if isinstance(leaf, TracedArray):
            readable = self._readable(leaf)
            tensor, dtype = self._content(readable), readable.dtype
        else:
            self._require_tensors()
            dtype = np.dtype(keras.backend.standardize_dtype(leaf.dtype))
            tensor = leaf.value if isinstance(leaf, StepNumber) else loops.convert(leaf)
        wanted = active_handover().dtype_for(dtype, self._device)
        return tensor if tensor is None or wanted == dtype else native.cast(tensor, wanted.name)

    def _readable(self, array: TracedArray) -> TracedArray:
        """`array`, in a dtype that the framework has."""
        if not self._cell_of(array).kind.tail:
            return array
        outputs.require_numeric("an array of the batch", array.dtype)
        dtype = array.dtype
        if not launcher.holds(dtype.name):
            dtype = active_handover().dtype_for(dtype, self._device)
        target = self.empty(array.shape, dtype)
        if target.size:
            self._launch_threads(convert, (target.ravel(), array.ravel()), target.size)
        if target.size and dtype.kind in "iu" and dtype.itemsize < array.dtype.itemsize:
            args = self._fault_counter(), target.ravel(), array.ravel()
            self._launch_threads(faults.flag_wrapped, args, target.size)
        return target

    def _content(self, array: TracedArray) -> Tensor | None:
        """The tensor in which `array` is held, and None if nothing is being computed."""
        cell = self._cell_of(array)
        self.log.append((cell.number, repr(array.changes)))
        if not cell.is_written and self._step_args is not None:
            cell.content = loops.zeros(*cell.held)
        cell.is_written, content = True, cell.content
        for change in array.changes if content is not None else ():
            content = cell.kind.change(content, change)
        return content

    def _new(
        self, shape: tuple, dtype: np.dtype, is_resident: bool = False, kind: Storage | None = None
    ) -> TracedArray:
        self._require_open()
        # Memory that is never touched costs nothing, and NumPy works out each view of it.
        whole, kind = np.empty(shape, dtype), kind or Storage.of(dtype, is_resident)
        self._cell_count += 1
        self.log.append((shape, dtype, kind, is_resident))
        return TracedArray(_Cell(self, self._cell_count, whole, kind), whole)

    def _cell_of(self, array: TracedArray) -> _Cell:
        cell = array.memory
        if not (isinstance(cell, _Cell) and cell.batch is self and self._is_open):
            raise self._used_too_late()
        return cell

    def _number(self, name: str, formula: Formula) -> Any:
        return StepNumber(name, formula, self._step_id, self._number_tensor)

    def _key_tensor(self, key: StepKey) -> Tensor:
        """For `kgs.ops.launch`."""
        first = self._slot_of(key, as_numba_takes).offset // 4
        return self._require_tensors()[first : first + 4]

    def _number_tensor(self, number: StepNumber) -> Tensor:
        self._require_tensors()
        return self._read_number(number)

    def _read_number(self, number: StepNumber) -> Tensor | None:
        dtype = number.dtype
        slot = self._slot_of(number, np.float32 if dtype.kind == "f" else _as_int32)
        self.log.append((slot.offset, dtype))
        if self._step_args is None:
            return None
        return native.cast(
            loops.bitcast(self._step_args[slot.offset // 4], slot.dtype.name), dtype.name
        )

    def _slot_of(self, value: PerStepValue, convert: Callable[[Any], Any]) -> Slot:
        """One for each value, however often the framework asks for its tensor."""
        self._require_open()
        if id(value) not in self._slots:
            self._slots[id(value)] = self.packing.add(value, convert)  # which keeps it alive
        return self._slots[id(value)]

    def _require_tensors(self) -> Tensor:
        if self._step_args is None:
            raise NeedsTensors
        return self._step_args


def _view(array: TracedArray, cell: _Cell) -> calls.View | None:
    if not array.changes:
        return None
    host, flags = array.array, array.array.flags
    layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
    offset = host.ctypes.data - cell.whole.ctypes.data if host.size else 0
    return calls.View(offset, host.shape, host.strides, layout)


def _as_int32(value: Any) -> np.int32:
    if not -(2**31) <= value < 2**31:
        raise OverflowError(
            "An integer reaches `keras.ops` with 32 bits. Reduce it with `%`, make it a float, or "
            f"pass it to a kernel. Received: {value}"
        )
    return np.int32(value)
