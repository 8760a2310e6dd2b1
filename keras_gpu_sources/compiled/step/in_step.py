"""Traces a routine: each launch becomes an operation, and each number one of the step's arguments.

A tensor cannot change, so an array is a cell whose tensor each launch replaces. With no `step_args`
nothing is computed, and what is left is the log, which tells one trace from another.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import numpy.typing as npt

from keras_gpu_sources.compiled.backends import backend
from keras_gpu_sources.compiled.call import calls, words
from keras_gpu_sources.compiled.launching import tensor_launch
from keras_gpu_sources.compiled.step import step_args
from keras_gpu_sources.compiled.step.step_args import Formula, StepKey, StepNumber
from keras_gpu_sources.compiled.step.traced_batch import Change, TracedArray, TracedBatch
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import faults, outputs
from keras_gpu_sources.feed.batch import SEED_DTYPE, ShapeLike, as_dtype, as_shape
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.runtime import Constant, require_constant
from keras_gpu_sources.handover.base import Placement, Tensor, active_handover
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
        if is_number and backend.holds(dtype.name) and not (is_resident and dtype == np.int32):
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
    """What an array and all its views share."""

    def __init__(self, number: int, whole: np.ndarray, kind: Storage) -> None:
        self.number, self.whole, self.kind = number, whole, kind
        self.held = calls.Result((*whole.shape, *kind.tail), kind.dtype)
        self.content: Tensor | None = None
        self.is_written = self.is_constant = False


class InStep(TracedBatch):
    """The first replica's part of `step`. `args` and `constants` are tensors; missing ones are 0.

    The constants are the arrays that `data` gives, if `gather` is called, and then the residents.
    """

    def __init__(
        self,
        reader: Reader,
        placement: Placement,
        step: int,
        args: Tensor | None = None,
        constants: Sequence[Tensor] = (),
    ) -> None:
        runtime, replica = reader.runtime, placement.replicas[0]
        rows, length = placement.rows(replica, reader.passes.rows_at(step)), reader.num_batches
        super().__init__(len(rows), length and step // length, runtime.device(replica.device))
        self.log: list[Hashable] = []
        self.packing, self._stamps = calls.Packing(), runtime.residents.kernels
        self.residents: list[np.ndarray] = []
        self.data: Callable[[Device], list[Constant]] | None = None
        self._step_id = step_args.StepId(reader.seed, step, rows.start)
        self._step_args, self._constants = args, iter(constants)
        self._is_shared, self._cell_count = placement.shares > 1, 0
        self._resident_arrays: dict[int, TracedArray] = {}
        self._slots: dict[int, calls.Slot] = {}
        self._counter: TracedArray | None = None
        self.step = self._number("batch.step", step_args.STEP)
        self.offset = self._number("batch.offset", step_args.OFFSET) if self._is_shared else 0

    @property
    def seed(self) -> Any:
        return self._number("batch.seed", step_args.SEED)

    @property
    def device(self) -> str:
        if self._is_shared:
            raise TypeError(
                "With compiled=True one trace serves all replicas, so there is no `batch.device`. "
                "Use compiled=False."
            )
        return str(self._device.name)

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        return self._new(as_shape(shape), as_dtype(dtype), Storage.of(as_dtype(dtype)))

    def zeros(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> TracedArray:
        array = self.empty(shape, dtype)
        self._content(array)
        return array

    def resident(self, array: np.ndarray) -> TracedArray:
        if id(array) not in self._resident_arrays:
            require_constant(array)
            traced = self._resident_arrays[id(array)] = self._next_constant(array)
            traced.cell.is_constant = True
            self.residents.append(array)
        return self._resident_arrays[id(array)]

    def gather(
        self,
        data: Callable[[Device], list[Constant]],
        chosen: Callable[[range, int], np.ndarray],
    ) -> list[TracedArray]:
        """The rows of each array that `chosen(steps, offset)` names. Call it before all else."""
        self.data = data
        rows = self._words(step_args.StepRows(self.size, chosen), lambda row: row, self.size)
        places = None if rows is None else backend.bitcast(rows, "int32")
        with self._device.activate():
            arrays = [each.copy for each in data(self._device)]
        return [self._next_constant(array, (self.size,), places) for array in arrays]

    def new_key(self) -> Any:
        self._keys_given += 1
        return StepKey(self._keys_given - 1, self._key_tensor)

    def launch(
        self, kernel: Any, *args: Any, grid: Any = None, block: Any = None, shared_memory: int = 0
    ) -> None:
        self._require_open()
        description = calls.Description(kernel, self.packing, self._stamps, self._is_on_gpu())
        buffers: dict[_Cell, words.Buffer] = {}

        def described(arg: Any) -> Any:
            if isinstance(arg, TracedArray):
                cell = self._cell_of(arg)
                if cell not in buffers and cell.is_constant:
                    buffers[cell] = description.read(cell, cell.held, is_guarded=False)
                elif cell not in buffers:
                    buffers[cell] = description.write(cell.held, cell if cell.is_written else None)
                return _parameter(arg, buffers[cell])
            if keras.ops.is_tensor(arg):
                self._require_tensors()
                return tensor_launch.read(description, arg)
            self._refuse_foreign(kernel, arg)
            return arg

        args = calls.map_leaves(described, args)
        written = [cell for cell, buffer in buffers.items() if buffer.is_result]
        if not written:
            raise ValueError(
                f"Kernel `{description.name}` has nothing to write to, since tensors and resident "
                "arrays are read-only. Give it an array from `batch.empty` or `batch.zeros`."
            )
        call = description.finish(args, self.size, grid, block, shared_memory)
        self.log.append((call, tuple(cell.number for cell in buffers)))
        if self._step_args is not None:
            operands = [x.content if isinstance(x, _Cell) else x for x in description.operands]
            shapes = [result.shape for result in call.results]
            results = backend.run(call, [self._step_args, *operands], shapes)
            for cell, result in zip(written, results, strict=False):
                cell.content = result
        for cell in written:
            cell.is_written = True

    def tensor_of(self, array: TracedArray) -> Tensor:
        self._cell_of(array)
        self._require_tensors()
        return self._content(self._readable(array))

    def view_of(self, array: TracedArray, change: Change, result: Array) -> TracedArray:
        view = TracedArray(self, result, array.cell, (*array.changes, change))
        is_copied = result.size and not np.may_share_memory(result, array.cell.whole)  # by NumPy
        if is_copied:
            return self._holding(self._content(view), view.shape, view.dtype, view.cell.kind)
        return view

    def row_of(self, array: TracedArray, index: StepNumber) -> TracedArray:
        content = self._content(array)
        place = self._read_number(index.apply(_place_among, index, len(array)))
        content = None if content is None else native.take(content, place)
        row = self._holding(content, array.shape[1:], array.dtype, array.cell.kind)
        row.cell.is_constant = True  # a write would not reach `array`, as it does in NumPy
        return row

    def _array_of(self, tensor: Tensor) -> TracedArray:
        self._require_tensors()
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        shape = as_shape(tuple(tensor.shape))
        return self._holding(backend.convert(tensor), shape, np.dtype(dtype), Storage(dtype, ()))

    def _holding(self, content: Any, shape: tuple, dtype: np.dtype, kind: Storage) -> TracedArray:
        array = self._new(shape, dtype, kind)
        array.cell.content, array.cell.is_written = content, True
        return array

    def _next_constant(self, array: Array, rows: tuple = (), places: Any = None) -> TracedArray:
        """`array`, or with `rows` so many of its rows, from `places`."""
        kind = Storage.of(dtype := array.dtype.newbyteorder("="), is_resident=True)
        content = next(self._constants, None)
        if content is None and self._step_args is not None:
            content = backend.zeros((*array.shape, *kind.tail), kind.dtype)
        content = content if places is None else native.take(content, places)
        return self._holding(content, (*rows, *array.shape[len(rows) :]), dtype, kind)

    def _seed_words(self, index: int) -> Tensor:
        self._require_tensors()
        formula = Formula(keys.make_keras_seed, (step_args.SEED, index))
        number = self._number("batch.keras_seed()", formula)
        return backend.bitcast(self._words(number, np.uint64, 2), SEED_DTYPE)

    def _fault_counter(self) -> TracedArray:
        if self._counter is None:
            self._counter = self.zeros(2, "int32")
        return self._counter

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
            tensor = leaf.value if isinstance(leaf, StepNumber) else backend.convert(leaf)
        wanted = active_handover().dtype_for(dtype, self._device.name)
        return tensor if tensor is None or wanted == dtype else native.cast(tensor, wanted.name)

    def _readable(self, array: TracedArray) -> TracedArray:
        """`array`, in a dtype that the framework has."""
        if not self._cell_of(array).kind.tail:
            return array
        outputs.require_numeric("an array of the batch", array.dtype)
        dtype = array.dtype
        if not backend.holds(dtype.name):
            dtype = active_handover().dtype_for(dtype, self._device.name)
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
            cell.content = backend.zeros(*cell.held)
        cell.is_written, content = True, cell.content
        for change in array.changes if content is not None else ():
            content = cell.kind.change(content, change)
        return content

    def _new(self, shape: tuple, dtype: np.dtype, kind: Storage) -> TracedArray:
        self._require_open()
        self._cell_count += 1
        self.log.append((shape, dtype, kind))
        # Memory that is never touched costs nothing, and NumPy works out each view of it.
        whole = np.empty(shape, dtype)
        return TracedArray(self, whole, _Cell(self._cell_count, whole, kind))

    def _cell_of(self, array: TracedArray) -> _Cell:
        self._require_open(array)
        return array.cell

    def _number(self, name: str, formula: Formula) -> Any:
        return StepNumber(name, formula, self._step_id, self._number_tensor)

    def _key_tensor(self, key: StepKey) -> Tensor:
        """For `kgs.ops.launch`."""
        self._require_tensors()
        return self._words(key, calls.as_numba_takes, 4)

    def _number_tensor(self, number: StepNumber) -> Tensor:
        self._require_tensors()
        return self._read_number(number)

    def _read_number(self, number: StepNumber) -> Tensor | None:
        dtype, is_float = number.dtype.name, number.dtype.kind == "f"
        word = self._words(number, np.float32 if is_float else _as_int32, 1)
        self.log.append((self._slots[id(number)].offset, dtype))
        if word is None:
            return None
        return native.cast(backend.bitcast(word[0], "float32" if is_float else "int32"), dtype)

    def _words(self, value: keys.PerStepValue, convert: Callable, count: int) -> Tensor | None:
        """Its place among the step's arguments, which is one however often it is asked for."""
        self._require_open()
        if id(value) not in self._slots:
            self._slots[id(value)] = self.packing.add(value, convert)  # which keeps it alive
        first = self._slots[id(value)].offset // 4
        return None if self._step_args is None else self._step_args[first : first + count]

    def _require_tensors(self) -> None:
        if self._step_args is None:
            raise NeedsTensors


def _parameter(array: TracedArray, buffer: words.Buffer) -> words.Array:
    if not array.changes:
        return words.Array(buffer, array.dtype, array.ndim)
    host, flags = array.array, array.flags
    layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
    offset = host.ctypes.data - array.cell.whole.ctypes.data if host.size else 0
    return words.Array(buffer, host.dtype, host.ndim, offset, host.shape, host.strides, layout)


def _place_among(index: int, length: int) -> int:
    return range(length)[index]


def _as_int32(value: Any) -> np.int32:
    if not -(2**31) <= value < 2**31:
        raise OverflowError(
            "An integer reaches `keras.ops` with 32 bits. Reduce it with `%`, make it a float, or "
            f"pass it to a kernel. Received: {value}"
        )
    return np.int32(value)
