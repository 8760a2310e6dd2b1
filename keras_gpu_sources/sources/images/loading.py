"""The steps of an `ImageSource`: each row's file and window, and what happens to a bad file."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, NamedTuple, Protocol

import numpy as np

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Passes, Request, Routine, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.images import files, windows
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.labels import Labels
from keras_gpu_sources.sources.images.windows import Cropping, Window
from keras_gpu_sources.sources.thread_pool import ThreadPool

# Keep these generators apart from each other, and from a seed's permutations.
_WINDOWS, _REPLACEMENT = 2, 3
_MOST_REPLACEMENTS = 100

Run = Callable[[Callable[[int], None], Iterable[int]], None]


class Options(NamedTuple):
    paths: list[str]
    working_folder: str  # of the moment at which the paths were given
    cropping: Cropping
    channels: int
    is_channels_first: bool
    max_pixels: int
    skips: bool
    seed: int = 0  # the source's, once it is read


class Rows:
    """One replica's rows of one step. Any thread may work on a row that no other is working on."""

    def __init__(self, options: Options, chosen: list[int], batch: Batch, run: Run) -> None:
        self.options = options
        self.chosen = chosen  # the number of each row's file
        self.run = run  # like `each`, but it leaves errors to the caller
        self._step, self._offset = batch.step, batch.offset
        self._replacements = [0] * len(chosen)
        seed = options.seed if options.cropping.seed is None else options.cropping.seed
        # Drawn from the first row of the global batch, so that replicas change nothing.
        shape = (batch.offset + batch.size, windows.DRAWS)
        self._draws = _generator(seed, _WINDOWS, batch.step).random(shape)[batch.offset :].tolist()

    def each(self, rows: Iterable[int], work: Callable[[int], None]) -> None:
        """Calls `work` for these rows, on the workers, and again after it raises `BadFile`."""
        self.run(functools.partial(self._until_done, work), rows)

    def read(self, row: int) -> tuple[ImageFile, Window]:
        options = self.options
        path = os.path.join(options.working_folder, options.paths[self.chosen[row]])
        file = files.read(path, options.max_pixels)
        draws = self._draws[row]
        return file, options.cropping.window(file.height, file.width, file.orientation, draws)

    def replace(self, row: int, reason: BadFile) -> None:
        """Gives the row another file, which depends only on the seed and the row's place."""
        options = self.options
        path = options.paths[self.chosen[row]]
        if not options.skips:
            raise ValueError(
                f"An image cannot be used: {reason}. Mend or remove the file, or pass "
                f'on_error="skip", which `predict` does not heed. Received: {path!r}'
            ) from reason.__cause__
        if self._replacements[row] == _MOST_REPLACEMENTS:
            raise ValueError(
                f"{_MOST_REPLACEMENTS} images in a row could not be used, the last because "
                f"{reason}. Check that the files are there, and are images. Received: {path!r}"
            ) from reason.__cause__
        warnings.warn(f"Another image takes the place of {path!r}: {reason}.", stacklevel=1)
        self._replacements[row] += 1
        place = (self._step, self._offset + row, self._replacements[row])
        generator = _generator(options.seed, _REPLACEMENT, *place)
        self.chosen[row] = int(generator.integers(len(options.paths)))

    def _until_done(self, work: Callable[[int], None], row: int) -> None:
        while True:
            try:
                return work(row)
            except BadFile as reason:
                self.replace(row, reason)
            except Exception as error:
                error.add_note(f"Raised for {self.options.paths[self.chosen[row]]!r}.")
                raise


def _generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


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
