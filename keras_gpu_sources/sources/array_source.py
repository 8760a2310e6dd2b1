"""A source over data that fit on the device."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gpu_sources.devices.base import Array, DeviceName
from keras_gpu_sources.sources import arguments, outputs
from keras_gpu_sources.sources.batch import Batch
from keras_gpu_sources.sources.maker import Routine
from keras_gpu_sources.sources.passes import Passes
from keras_gpu_sources.sources.reader import Reader
from keras_gpu_sources.sources.source import Source


class ArraySource(Source):
    """Uploads arrays once, in their own dtypes, and gathers each batch on the device.

    >>> x, y = np.arange(10, dtype="float32"), np.arange(10, dtype="uint8")
    >>> [len(x) for x, y in ArraySource((x, y), batch_size=4, shuffle=True)]
    [4, 4, 2]

    Args:
        data: `x`, `(x, y)` or `(x, y, sample_weight)`, each part an array or a nested dict, list
            or tuple of arrays with the same number of rows. Do not change them afterwards.
        batch_size: The rows in a batch, over all replicas.
        shuffle: Whether each pass has a new order.
        drop_remainder: Whether to leave out a last batch that is short.
        transform: A routine that is called as `transform(batch, rows)`, with the gathered rows in
            the structure of `data`. What it returns is the batch.
        seed, device, prefetch: As for `DeviceSource`.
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
    ) -> None:
        arrays, self._structure = outputs.flatten(data, "ArraySource was given")
        self._arrays = [a if hasattr(a, "shape") else np.asarray(a) for a in arrays]
        self._passes = Passes.over(self._count_rows(), batch_size, drop_remainder)
        self._shuffle = arguments.flag("shuffle", shuffle)
        self._transform = transform
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        self._uploaded: dict[DeviceName, list[Array]] = {}
        super().__init__(
            batch_size=batch_size,
            num_batches=self._passes.num_batches,
            seed=seed,
            device=device,
            prefetch=prefetch,
            isolated_stream=transform is None,  # then only this package's own work runs
        )
        self._orders: dict[DeviceName, tuple[int, Array]] = {}

    def _count_rows(self) -> int:
        names = outputs.output_names(self._structure)
        for name, array in zip(names, self._arrays, strict=True):
            if isinstance(array.dtype, np.dtype):
                outputs.require_numeric(name, array.dtype)
            if len(array.shape) == 0 or array.shape[0] != self._arrays[0].shape[0]:
                raise ValueError(
                    f"All arrays in `data` need the same number of rows. `{name}` has the shape "
                    f"{tuple(array.shape)}, and `{names[0]}` {tuple(self._arrays[0].shape)}."
                )
        return self._arrays[0].shape[0]

    def _rows_at(self, step: int) -> int:
        return len(self._passes.places(step))

    def _is_shuffled(self) -> bool:
        return self._shuffle

    def _routine_for(self, steps: range, reader: Reader) -> contextlib.nullcontext[Routine]:
        return contextlib.nullcontext(self._gather)

    def _gather(self, batch: Batch) -> Any:
        device = batch._device
        start = self._passes.places(batch.step).start + batch.offset
        places = slice(start, start + batch.size)
        gathered = []
        for array in self._data_on(batch):
            rows = batch.empty((batch.size, *array.shape[1:]), array.dtype)
            if self._shuffle:
                device.gather(rows, array, self._order_on(batch)[places])
            else:
                device.copy(rows, array[places])
            gathered.append(rows)
        result = self._structure.unflatten(gathered)
        return result if self._transform is None else self._transform(batch, result)

    def _data_on(self, batch: Batch) -> list[Array]:
        device = batch._device
        if device.name not in self._uploaded:
            try:
                self._uploaded[device.name] = [device.keep(array) for array in self._arrays]
            except MemoryError as error:
                raise MemoryError(
                    f"ArraySource keeps all its data on {device.name}, and they do not fit. Store "
                    "them in a smaller dtype, such as uint8 for images, or load them sample by "
                    "sample with SampleSource."
                ) from error
        return self._uploaded[device.name]

    def _order_on(self, batch: Batch) -> Array:
        """This pass's permutation, in a pooled buffer, so that a new pass allocates nothing."""
        device, epoch = batch._device, batch.step // self._passes.num_batches
        if self._orders.get(device.name, (None,))[0] != epoch:
            order = batch.empty(self._passes.count, np.int64)
            device.copy(order, self._passes.permutation(self.seed, epoch))
            self._orders[device.name] = (epoch, order)
        return self._orders[device.name][1]
