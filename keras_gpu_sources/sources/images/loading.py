"""The routine of an `ImageSource`."""

import functools
from collections.abc import Callable
from concurrent import futures
from typing import Any, Protocol, Self

import numpy as np

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.state import Unshared
from keras_gpu_sources.sources.images.crew import Crew
from keras_gpu_sources.sources.images.labels import Labels
from keras_gpu_sources.sources.images.rows import Options, Rows, Run


class Decoder(Protocol):
    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        """Writes each row's image into `images`, which is on the device."""


class Loader(Unshared):
    """What a source's readers share."""

    _started = ("_order",)

    def __init__(
        self,
        options: Options,
        labels: Labels | None,
        passes: Passes,
        transform: Callable[[Batch, Any], Any] | None,
    ) -> None:
        self._options, self._labels = options, labels
        self._passes, self._transform = passes, transform
        self._start()

    def _start(self) -> None:
        self._order: tuple[int, np.ndarray] | None = None  # of the latest shuffled pass

    def load(self, batch: Batch, device: Device, decoder: Decoder, run: Run) -> Any:
        options, size = self._options, self._options.cropping
        shape = (size.height, size.width, options.channels)
        shape = (shape[2], *shape[:2]) if options.is_channels_first else shape
        result = images = batch.empty((batch.size, *shape), "uint8")
        rows = Rows(options, self._files_of(batch), batch, run)
        decoder.fill(images, rows, batch, device)
        if self._labels is not None:
            values = self._labels.of(rows.chosen)  # only now, since a file may have been replaced
            result = images, batch.empty(values.shape, values.dtype)
            device.copy(result[1], values)
        return result if self._transform is None else self._transform(batch, result)

    def _files_of(self, batch: Batch) -> list[int]:
        places = self._passes.places(batch.step)[batch.offset : batch.offset + batch.size]
        if not self._passes.shuffle:
            return list(places)
        epoch = batch.epoch or 0
        if self._order is None or self._order[0] != epoch:
            self._order = (epoch, self._passes.permutation(self._options.seed, epoch))
        return self._order[1][places.start : places.stop].tolist()


class Reading:
    """One reader's routine. Once that reader has gone, it stops waiting for files."""

    def __init__(self, loader: Loader, decoder: Decoder, crew: Crew) -> None:
        self._loader, self._decoder, self._crew = loader, decoder, crew
        self._closed: futures.Future[None] = futures.Future()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._crew.give_up()
        self._closed.set_result(None)

    def __call__(self, batch: Batch, device: Device) -> Any:
        run = functools.partial(self._crew.run, closed=self._closed)
        return self._loader.load(batch, device, self._decoder, run)
