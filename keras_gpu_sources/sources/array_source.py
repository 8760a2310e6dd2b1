"""A source over data that fit on the device, which is also what `cache` makes of any source."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.compiled.step.step_args import MOST_WORDS
from keras_gpu_sources.compiled.step.traced_batch import OnDevice
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Constant, Runtime
from keras_gpu_sources.feed.stages import upload_dtype
from keras_gpu_sources.feed.steps import CachedRows, Passes, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources import array_data, stored_rows
from keras_gpu_sources.sources.source import Source, reader_of

if TYPE_CHECKING:
    from keras_gpu_sources.compiled.step.in_step import InStep

_MOST_ROWS = MOST_WORDS // 2


class CacheableSource(Source):
    """The base of the public sources. It lies here since `cache` returns an `ArraySource`."""

    def cache(self, *, shuffle: bool | None = None, verbose: bool = True) -> "ArraySource":
        """Makes the current pass now, and returns a source that holds it on the device.

        With `validation_data=source.cache()`, the validation set is simulated once.

        Args:
            shuffle: Whether each pass of the new source has its rows in a new order. By default,
                as for this source.
            verbose: Whether to show the progress.
        """
        reader, verbose = reader_of(self), arguments.flag("verbose", verbose)
        shuffle = reader.passes.shuffle if shuffle is None else shuffle
        shuffle = arguments.flag("shuffle", shuffle)
        if reader.num_batches is None:
            raise ValueError("An endless source has no pass to cache. Give it `num_batches`.")
        if not (is_seeded := all(each.state.given_seed is not None for each in reader.tree())):
            reader.placement(is_training=False)  # which refuses processes that shuffle differently
        steps = reader.schedule.current_pass()
        data = stored_rows.rows_of(reader, steps, verbose)
        cache = ArraySource(
            data,
            batch_size=reader.batch_size,
            shuffle=shuffle,
            seed=reader.seed if is_seeded else None,
            device=str(reader.state.device or "auto"),
            prefetch=reader.prefetch,
        )
        first_rows = [array[: reader.batch_size] for array in outputs.flatten(data)[0]]
        reader_of(cache).steps.cached = CachedRows(reader.seed, steps.start, first_rows)
        if reader.class_names is not None:
            cache.class_names = list(reader.class_names)  # type: ignore[attr-defined]
        return cache


class ArraySource(CacheableSource):
    """Uploads arrays once, in their own dtypes, and gathers each batch on the device.

    Args:
        data: `x`, `(x, y)` or `(x, y, sample_weight)`, each part an array or a nested dict, list
            or tuple of arrays with the same number of rows. A DataFrame, a Series, an HDF5 data
            set or a list of numbers counts as an array. Do not change them afterwards.
        batch_size: The rows in a batch, over all replicas.
        shuffle: Whether each pass has a new order.
        sampling: A weight for each row, or "balanced" for an equal share of each class of `y`. A
            pass then draws its rows with replacement, whatever `shuffle` says.
        drop_remainder: Whether to leave out a last batch that is short.
        transform: A routine that is called as `transform(batch, rows)`, with the gathered rows in
            the structure of `data`. What it returns is the batch.
        compiled: Whether to gather and transform inside the model's compiled step, as for
            `DeviceSource`. The batches are the same.
        seed, device, prefetch, drop_nonfinite: As for `DeviceSource`.

    Examples:
        >>> x = np.arange(5, dtype="int32")
        >>> source = kgs.ArraySource((x, 10 * x), batch_size=2, shuffle=False)
        >>> [[keras.ops.convert_to_numpy(part).tolist() for part in batch] for batch in source]
        [[[0, 1], [0, 10]], [[2, 3], [20, 30]], [[4], [40]]]
    """

    def __init__(
        self,
        data: Any,
        *,
        batch_size: int,
        shuffle: bool,
        sampling: Any = None,
        drop_remainder: bool = False,
        transform: Callable[[Batch, Any], Any] | None = None,
        compiled: bool = False,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
        drop_nonfinite: bool = False,
    ) -> None:
        arrays, structure = array_data.read(data)
        outputs.require_all_numeric(arrays, structure)
        count, labels = outputs.common_rows(arrays, structure, "`data` is read by rows"), None
        if outputs.is_tuple_of_parts(structure) and structure.num_children in (2, 3):
            labels = structure.unflatten(arrays)[1]
        passes = Passes(batch_size, shuffle=shuffle).over(count, drop_remainder, sampling, labels)
        # The step gets its rows' numbers among its arguments, as int32.
        compiled = arguments.flag("compiled", compiled)
        if compiled and (passes.rows_at(0) > _MOST_ROWS or count > 2**31):
            raise ValueError(
                f"With compiled=True a batch may have {_MOST_ROWS} rows, and the data 2**31. Use "
                f"compiled=False. Received: batch_size={batch_size}, and {count} rows"
            )
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        super().__init__(
            _ArraySteps(passes, arrays, structure, transform, compiled),
            seed,
            device,
            prefetch,
            isolated_stream=transform is None,  # then only this package's own work runs on it
            drop_nonfinite=drop_nonfinite,
        )


@dataclasses.dataclass
class _ArraySteps(Steps):
    passes: Passes
    arrays: list[Array]
    structure: outputs.Structure
    transform: Callable[[Batch, Any], Any] | None
    is_compiled: bool = False

    def __post_init__(self) -> None:
        self.has_users_routine, self.rows_are_items = self.transform is not None, True

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        device, runtime, passes = workspace.device, workspace.runtime, self.passes
        start, epoch = passes.places(batch.step).start + batch.offset, batch.epoch or 0
        places = slice(start, start + batch.size)

        def upload_order() -> Array:
            """In a pooled buffer, so that a new pass allocates nothing."""
            return workspace.copy_of(passes.order(runtime, epoch), np.dtype(np.int64))

        gathered = []
        for array in (each.copy for each in self._data(runtime, device)):
            rows = batch.empty((batch.size, *array.shape[1:]), array.dtype.newbyteorder("="))
            if passes.shuffle:
                order = runtime.keep(("order", device.name), upload_order, epoch)
                device.gather(rows, array, order[places])
            else:
                device.copy(rows, array[places])
            gathered.append(rows)
        if self.is_compiled:
            return OnDevice(batch, workspace).run_with(self._finish, gathered)
        return self._finish(batch, gathered)

    def traceable(self, runtime: Runtime) -> Callable[["InStep"], Any]:
        def routine(batch: "InStep") -> Any:
            def chosen(steps: range, offset: int) -> np.ndarray:
                first = self.passes.places(steps.start).start + offset
                places = np.add.outer(np.arange(len(steps)) * self.passes.batch_size, first + rows)
                return self.passes.order(runtime, epoch)[places] if self.passes.shuffle else places

            rows, epoch = np.arange(batch.size), batch.epoch or 0
            return self._finish(batch, batch.gather(functools.partial(self._data, runtime), chosen))

        return routine

    def _finish(self, batch: Batch, gathered: list[Array]) -> Any:
        rows = self.structure.unflatten(gathered)
        return rows if self.transform is None else self.transform(batch, rows)

    def _data(self, runtime: Runtime, device: Device) -> list[Constant]:
        """The arrays on `device`, which is active."""

        def upload(array: Array) -> Constant:
            if self.transform is None and isinstance(array, np.ndarray):
                dtype = upload_dtype([array], device)
                array = array.astype(dtype) if dtype.itemsize < array.itemsize else array
            return Constant(device.keep_rows(array))

        try:
            return runtime.keep(("data", device.name), lambda: list(map(upload, self.arrays)))
        except MemoryError as error:
            raise MemoryError(
                f"ArraySource keeps all its data on {device.name}, and they do not fit. "
                f"{array_data.IF_TOO_LARGE}"
            ) from error
