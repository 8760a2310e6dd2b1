"""The steps of an `ImageSource`."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent import futures
from typing import Any, Protocol

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.passes import Passes
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Request, Routine, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.images.labels import Labels
from keras_gpu_sources.sources.images.rows import Options, Rows
from keras_gpu_sources.sources.thread_pool import ThreadPool

_FROZEN_CROP = (
    "A cache would keep one draw of the random crop for all epochs. Cache a source with "
    'crop=None or crop="center", at a larger size, and put the `RandomResizedCrop` in the model.'
)


class Decoder(Protocol):
    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        """Writes each row's image into `images`, which is on the device."""


@dataclasses.dataclass
class ImageSteps(Steps):
    passes: Passes
    options: Options
    labels: Labels | None
    transform: Callable[[Batch, Any], Any] | None
    make_decoder: Callable[[], Decoder]
    threads: int

    def __post_init__(self) -> None:
        self.has_users_routine, self.rows_are_items = self.transform is not None, True
        self.cannot_be_cached = _FROZEN_CROP if self.options.cropping.p else ""

    def open(self, request: Request, runtime: Runtime) -> Routine:
        return _Loading(self, request, runtime)


class _Loading(Routine):
    """Once its reading is closed, it stops waiting for files."""

    def __init__(self, steps: ImageSteps, request: Request, runtime: Runtime) -> None:
        self._steps, self._runtime = steps, runtime
        skips = steps.options.skips and request.may_substitute
        self._options = steps.options._replace(skips=skips, seed=runtime.seed)
        self._threads = ThreadPool.of(runtime, steps.threads)
        self._decoder = runtime.keep("decoder", steps.make_decoder)
        self._closed: futures.Future[None] = futures.Future()

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        steps, options, size = self._steps, self._options, self._options.cropping
        shape = (size.height, size.width, options.channels)
        shape = (shape[2], *shape[:2]) if options.is_channels_first else shape
        result = images = batch.empty((batch.size, *shape), "uint8")
        places = steps.passes.places(batch.step)[batch.offset : batch.offset + batch.size]
        order = steps.passes.order(self._runtime, batch.epoch or 0)
        run = functools.partial(self._threads.for_each, closed=self._closed)
        rows = Rows(options, [int(order[place]) for place in places], batch, run)
        self._decoder.fill(images, rows, batch, workspace.device)
        if steps.labels is not None:
            values = steps.labels.of(rows.chosen)  # only now, since a file may have been replaced
            result = images, workspace.copy_of(values, values.dtype)
        return result if steps.transform is None else steps.transform(batch, result)

    def close(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._threads.is_given_up.set()
        self._closed.set_result(None)
