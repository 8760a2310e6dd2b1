"""The argument of a routine, and its copies to and from the framework's tensors."""

import operator
from typing import Any

import keras
import numpy as np
import numpy.typing as npt

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import (
    Array,
    Shape,
    ShapeLike,
    copy_to_host,
    is_array,
    is_on_gpu,
    require_dense,
)
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.distributions import Distributions
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.keras_internals.seeds import KerasSeed
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import fills, keys

SEED_DTYPE = "uint32" if keras.config.backend() == "jax" else "int32"  # as `keras.random` takes it
_MOST_STATES_PER_ROW = 2**26  # a gibibyte for each row


def _from_python(value: Any) -> np.ndarray:
    is_plain = isinstance(value, int | float | complex) or (
        isinstance(value, list | tuple)
        and not any(is_array(x) and len(getattr(x, "shape", ())) for x in value)
    )
    if not is_plain or (array := np.asarray(value)).dtype.kind not in "biufc":
        raise TypeError(
            "`batch.asarray` takes one tensor or array, or a list of numbers. For a model with "
            f"several outputs, call it on each. Received: {type(value)}"
        )
    return array


def as_shape(shape: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(
            f"`shape` must be an integer or a tuple of integers. Received: shape={shape!r}"
        ) from None
    if lengths and min(lengths) < 0:
        raise ValueError(f"`shape` must have no negative length. Received: shape={shape!r}")
    return lengths


def as_dtype(dtype: Any) -> np.dtype:
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        parsed = None
    if parsed is None or parsed.hasobject or parsed.kind in "SUMm" or not parsed.isnative:
        raise TypeError(
            f'`dtype` must be a numeric NumPy dtype, such as "float32". Received: dtype={dtype!r}'
        )
    return parsed


class Batch(Distributions):
    """One device's part of one step: its size, its memory and its random numbers.

    A source makes these and passes them to the routine. One is valid only during that call.

    Attributes:
        size: The number of rows to make on this device.
        offset: The place of the first of them in the global batch.
        step: The number of this batch, counted over all passes.
        epoch: `step // num_batches`, or None for an endless source.
        stream: The CuPy stream that is current during the call, or None on the CPU.
    """

    def __init__(self, workspace: Workspace, rows: range, step: int, epoch: int | None) -> None:
        self.size, self.offset, self.step, self.epoch = len(rows), rows.start, step, epoch
        self._given_workspace, device = workspace, workspace.device
        self.stream, self._xp, self._device_name = device.stream, device.xp, device.name
        self._residents, self._source_seed = workspace.runtime.residents, workspace.runtime.seed
        self._keys_given = self._seeds_given = 0
        self._trace = active_handover().current_trace()

    @property
    def _workspace(self) -> Workspace:
        if not self._given_workspace.is_open:
            raise RuntimeError(
                f"The batch of step {self.step} was used after its routine returned. Use the "
                "`batch` that each call gets, and do not keep it."
            )
        return self._given_workspace

    @property
    def xp(self) -> Any:
        """The array module of the device: `cupy` or `numpy`."""
        return self._xp

    @property
    def seed(self) -> int:
        """An integer fixed by the source's seed, the step and the offset, for other generators."""
        return keys.make_seed(self._source_seed, self.step, self.offset)

    @property
    def device(self) -> str:
        """The name of the device, such as "cpu" or "cuda:0", as torch and Warp take it."""
        return str(self._workspace.device.name)

    def empty(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> Array:
        """A pooled array on the device, holding stale values. Returning it costs no copy."""
        return self._workspace.empty(as_shape(shape), as_dtype(dtype))

    def zeros(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> Array:
        """Like `empty`, but filled with zeros."""
        array = self.empty(shape, dtype)
        self._workspace.device.fill_bytes(array, 0)
        return array

    def launch(
        self,
        kernel: Any,
        *args: Any,
        grid: ShapeLike | None = None,
        block: ShapeLike | None = None,
        shared_memory: int = 0,
    ) -> None:
        """Runs a Numba CUDA kernel, a `cupy.RawKernel` or a `kgs.CudaKernel` on this device.

        Args:
            kernel: The kernel. With no GPU it is compiled for the CPU.
            *args: Its arguments.
            grid: Blocks, in one to three dimensions. By default, enough for one thread a row.
            block: Threads in a block, in one to three dimensions.
            shared_memory: Bytes of dynamic shared memory for each block.
        """
        launch(
            kernel,
            args,
            rows=self.size,
            grid=grid,
            block=block,
            shared_memory=shared_memory,
            stream=self._workspace.device.stream,
            stamps=self._residents.kernels,
        )

    def new_key(self) -> keys.Key:
        """A key for `kgs.random`, independent of all others and fixed by seed, step and order."""
        self._keys_given += 1
        return keys.make_key(self._source_seed, self.step, self._keys_given - 1, self.offset)

    def keras_seed(self) -> keras.random.SeedGenerator:
        """A `seed` for `keras.random`, fixed by the source's seed, the step and the offset.

        Each use gives new numbers. Its `next()` gives two integers, which are a key for
        `jax.random` or a seed for `tf.random.stateless_normal` and the like.
        """
        return KerasSeed(self._next_seed)

    def rng_states(self, per_row: int = 1) -> Array:
        """`size * per_row` states for `numba.cuda.random`, fixed by seed, step and row."""
        per_row = arguments.size("per_row", per_row, _MOST_STATES_PER_ROW, "a state takes 16 bytes")
        states = self.empty(self.size * per_row, fills.RNG_STATE_DTYPE)
        fills.fill_rng_states(states, self.new_key(), per_row, self._launch_threads)
        return states

    def resident(self, array: np.ndarray) -> Array:
        """This device's copy of a constant host array, uploaded the first time it is asked for.

        The source makes `array` read-only, since a change would not reach the device.
        """
        return self._residents.get(array, self._workspace.device, self.step).copy

    def asarray(self, value: Any) -> Array:
        """A tensor of any backend, or any other array, as an array of this device.

        The result is a pooled copy, unless `value` is such an array already. Work that follows in
        the routine sees the finished values, and `value` may be dropped at once.
        """
        device = self._workspace.device
        if isinstance(value, keras.Variable):
            value = keras.ops.convert_to_tensor(value)
        require_dense(value)
        if not is_array(value):
            value = _from_python(value)
        elif device.name.kind == "cpu" and is_on_gpu(value):
            value = copy_to_host(value)
        # On a GPU this makes the device's stream wait for whatever is still writing the value.
        source = device.adopt(value)
        if source is value and isinstance(value, device.xp.ndarray):
            return value
        outputs.require_numeric("value", source.dtype)
        # No view: a tensor must not change, and the framework would reuse its memory as soon as it
        # is dropped, while kernels that read it are still queued. The copy holds it until then.
        copy = self.empty(source.shape, source.dtype.newbyteorder("="))
        device.copy(copy, source)
        return copy

    def astensor(self, array: Array) -> Tensor:
        """A copy of `array` as it is now, as a tensor of Keras's backend on this device."""
        array, device, handover = self.asarray(array), self._workspace.device, active_handover()
        outputs.require_numeric("array", array.dtype)
        copy = self.empty(array.shape, handover.dtype_for(array.dtype, device.name))
        device.copy(copy, array)
        # The import waits for the routine's work so far, or the framework would read half of it.
        (shared,) = handover.import_arrays([copy], device.finish(), device.name)
        tensor = handover.copy(shared)
        # The pool must not give `copy` out again before the framework has read it.
        if (fence := handover.fence(device.name)) and (wait := fence()):
            wait()
        is_widened = copy.itemsize > array.dtype.itemsize
        return keras.ops.cast(tensor, array.dtype.name) if is_widened else tensor

    def _next_seed(self) -> Tensor:
        if active_handover().current_trace() != self._trace:
            raise RuntimeError(
                "A seed from `batch.keras_seed()` was used in a loop or a function that the "
                "framework traces, so each turn or call would get the same numbers. Draw them all "
                "beforehand and pass them in, or pass in `batch.keras_seed().next()` and split it."
            )
        self._seeds_given += 1
        return self._seed_words(self._seeds_given - 1)

    def _seed_words(self, index: int) -> Tensor:
        words = np.array([keys.make_keras_seed(self.seed, index)], "<u8").view(SEED_DTYPE)
        # torch reads a seed on the host, and adds its two words.
        is_torch = keras.config.backend() == "torch"
        return words.astype(np.int64) if is_torch else keras.ops.convert_to_tensor(words)

    def _fault_counter(self) -> Array:
        return self._workspace.fault_counter()

    def _launch_threads(self, kernel: Any, args: tuple[Any, ...], rows: int) -> None:
        launch(kernel, args, rows=rows, stream=self.stream)

    def _empty_rows(self, shape: ShapeLike, dtype: npt.DTypeLike = "float32") -> Array:
        if as_shape(shape)[:1] != (self.size,):
            raise ValueError(
                f"Random numbers are drawn row by row, so `shape[0]` must be `batch.size`, which "
                f"is {self.size}. Received: shape={shape!r}"
            )
        return self.empty(shape, dtype)
