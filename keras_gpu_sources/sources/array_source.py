"""A source over data that fit on the device."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import ReadOptions
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runner import Routine
from keras_gpu_sources.feed.state import Unshared
from keras_gpu_sources.sources import array_data
from keras_gpu_sources.sources.source import Source


class ArraySource(Source):
    """Uploads arrays once, in their own dtypes, and gathers each batch on the device.

    Args:
        data: `x`, `(x, y)` or `(x, y, sample_weight)`, each part an array or a nested dict, list
            or tuple of arrays with the same number of rows. A DataFrame, a Series, an HDF5 data
            set or a list of numbers counts as an array. Do not change them afterwards.
        batch_size: The rows in a batch, over all replicas.
        shuffle: Whether each pass has a new order.
        drop_remainder: Whether to leave out a last batch that is short.
        transform: A routine that is called as `transform(batch, rows)`, with the gathered rows in
            the structure of `data`. What it returns is the batch.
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
        drop_remainder: bool = False,
        transform: Callable[[Batch, Any], Any] | None = None,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
        drop_nonfinite: bool = False,
    ) -> None:
        arrays, structure = array_data.read(data)
        passes = Passes(batch_size, shuffle=shuffle).over(_count(arrays, structure), drop_remainder)
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        super().__init__(
            passes,
            seed,
            device,
            prefetch,
            isolated_stream=transform is None,  # then only this package's own work runs on it
            drop_nonfinite=drop_nonfinite,
        )
        self.__transform = transform
        self.__gather = _Gather(arrays, structure, passes, self.seed, transform)

    def __kgs_given__(self) -> tuple[Any, ...]:
        return (self.__transform,)

    def _routine_for(self, steps: range, options: ReadOptions) -> contextlib.nullcontext[Routine]:
        return contextlib.nullcontext(self.__gather)


def _count(arrays: list[Array], structure: outputs.Structure) -> int:
    names = outputs.output_names(structure)
    for name, array in zip(names, arrays, strict=True):
        if isinstance(array.dtype, np.dtype):
            outputs.require_numeric(name, array.dtype)
        if len(array.shape) == 0 or array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"All arrays in `data` need the same number of rows. `{name}` has the shape "
                f"{tuple(array.shape)}, and `{names[0]}` {tuple(arrays[0].shape)}."
            )
    return arrays[0].shape[0]


class _Gather(Unshared):
    """The routine of an `ArraySource`."""

    _started = ("_uploaded", "_orders")

    def __init__(
        self, arrays: list[Array], structure: Any, passes: Passes, seed: int, transform: Any
    ) -> None:
        self._arrays, self._structure, self._transform = arrays, structure, transform
        self._passes, self._seed = passes, seed
        self._start()

    def _start(self) -> None:
        self._uploaded: dict[DeviceName, list[Array]] = {}
        self._orders: dict[DeviceName, tuple[int, Array]] = {}

    def __call__(self, batch: Batch, device: Device) -> Any:
        start = self._passes.places(batch.step).start + batch.offset
        places = slice(start, start + batch.size)
        gathered = []
        for array in self._data_on(device):
            rows = batch.empty((batch.size, *array.shape[1:]), array.dtype.newbyteorder("="))
            if self._passes.shuffle:
                device.gather(rows, array, self._order_on(batch, device)[places])
            else:
                device.copy(rows, array[places])
            gathered.append(rows)
        result = self._structure.unflatten(gathered)
        return result if self._transform is None else self._transform(batch, result)

    def _data_on(self, device: Device) -> list[Array]:
        if device.name not in self._uploaded:
            try:
                self._uploaded[device.name] = list(map(device.keep_rows, self._arrays))
            except MemoryError as error:
                raise MemoryError(
                    f"ArraySource keeps all its data on {device.name}, and they do not fit. "
                    f"{array_data.IF_TOO_LARGE}"
                ) from error
        return self._uploaded[device.name]

    def _order_on(self, batch: Batch, device: Device) -> Array:
        """This pass's permutation, in a pooled buffer, so that a new pass allocates nothing."""
        epoch = batch.epoch or 0
        if self._orders.get(device.name, (None,))[0] != epoch:
            permutation = self._passes.permutation(self._seed, epoch)
            order = batch.empty(permutation.shape, np.int64)
            device.copy(order, permutation)
            self._orders[device.name] = (epoch, order)
        return self._orders[device.name][1]
