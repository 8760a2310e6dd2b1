"""The steps of an `ImageSource`: each row's file and window, and what happens to a bad file."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, NamedTuple, Protocol

import numpy as np
import optree

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.runtime import Runtime
from keras_gpu_sources.feed.steps import Passes, ReadOptions, Routine, Steps
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.sources.images import files, windows
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.listing import Listing
from keras_gpu_sources.sources.images.pixels import PixelFormat
from keras_gpu_sources.sources.images.shared_rows import for_each
from keras_gpu_sources.sources.images.windows import Cropping, Window
from keras_gpu_sources.sources.thread_pool import ThreadPool

# Keep these generators apart from each other, and from a seed's permutations.
_WINDOWS, _REPLACEMENT = 2, 3
_MOST_REPLACEMENTS = 100

Run = Callable[[Callable[[int], None], Iterable[int]], None]


class Options(NamedTuple):
    listing: Listing
    passes: Passes
    working_folder: str  # of the moment at which the paths were given
    cropping: Cropping
    pixels: PixelFormat
    is_channels_first: bool
    box_format: str
    max_boxes: int
    max_pixels: int
    skips: bool
    seed: int = 0  # the source's, once it is read

    def read(self, number: int) -> ImageFile:
        path = os.path.join(self.working_folder, self.listing.paths[number])
        return files.read(path, self.max_pixels)

    def refusal(self, number: int, reason: BadFile) -> ValueError:
        return ValueError(
            f"An image cannot be used: {reason}. To do without such files, remove them, or pass "
            'on_error="skip", which `predict` does not heed. '
            f"Received: {self.listing.paths[number]!r}"
        )


class Rows:
    """One replica's rows of one step. Any thread may work on a row that no other is working on."""

    def __init__(self, options: Options, chosen: list[int], batch: Batch, run: Run) -> None:
        self.options = options
        self.chosen = chosen  # the number of each row's file
        self.run = run  # like `each`, but it leaves errors to the caller
        self._step, self._offset = batch.step, batch.offset
        self._replacements = [0] * len(chosen)
        cropping, count = options.cropping, len(chosen)
        seed = options.seed if cropping.seed is None else cropping.seed
        # Drawn from the first row of the global batch, so that replicas change nothing.
        shape = (batch.offset + batch.size, windows.DRAWS)
        self._draws = _generator(seed, _WINDOWS, batch.step).random(shape)[batch.offset :].tolist()
        self.masks: Any = None  # the host array to write them into
        self._boxes = np.empty((count, options.max_boxes, 4), np.float32)
        self._classes = np.empty((count, options.max_boxes), np.int32)

    def targets(self) -> Any:
        """The boxes or the labels, or None. Ask at the end, since a file may have been replaced."""
        listing = self.options.listing
        if listing.boxes:
            return {"boxes": self._boxes, "labels": self._classes}
        return listing.labels and listing.labels.of(self.chosen)

    def each(self, rows: Iterable[int], work: Callable[[int], None]) -> None:
        """Calls `work` for these rows, on the workers, and again after it raises `BadFile`."""
        self.run(functools.partial(self._until_done, work), rows)

    def read(self, row: int) -> tuple[ImageFile, Window]:
        """The row's file, and the window on its stored pixels. It also makes the row's targets."""
        options, listing, number = self.options, self.options.listing, self.chosen[row]
        file = options.read(number)
        window = options.cropping.window(*file.upright_size, self._draws[row])
        if listing.boxes:
            boxes, classes = listing.boxes.cut(number, file, window, options.box_format)
            self._boxes[row], self._classes[row] = 0, -1
            self._boxes[row, : len(boxes)], self._classes[row, : len(boxes)] = boxes, classes
        if listing.masks:
            from keras_gpu_sources.sources.images import masks  # which needs the extra

            path = os.path.join(options.working_folder, listing.masks[number])
            fill = options.cropping.mask_fill_value
            masks.load(path, file, window, fill, options.max_pixels, self.masks[row])
        return file, window.as_stored(file.height, file.width, file.orientation)

    def replace(self, row: int, reason: BadFile) -> None:
        """Gives the row another file, which depends only on the seed and the row's place."""
        options = self.options
        path = options.listing.paths[self.chosen[row]]
        if not options.skips:
            raise options.refusal(self.chosen[row], reason) from reason.__cause__
        if self._replacements[row] == _MOST_REPLACEMENTS:
            raise ValueError(
                f"{_MOST_REPLACEMENTS} images in a row could not be used, the last because "
                f"{reason}. Check that the files are there, and are images. Received: {path!r}"
            ) from reason.__cause__
        warnings.warn(f"Another image takes the place of {path!r}: {reason}.", stacklevel=1)
        self._replacements[row] += 1
        place = (self._step, self._offset + row, self._replacements[row])
        generator = _generator(options.seed, _REPLACEMENT, *place)
        self.chosen[row] = int(options.passes.draw(generator))

    def _until_done(self, work: Callable[[int], None], row: int) -> None:
        while True:
            try:
                return work(row)
            except BadFile as reason:
                self.replace(row, reason)
            except Exception as error:
                error.add_note(f"Raised for {self.options.listing.paths[self.chosen[row]]!r}.")
                raise


def _generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


_FROZEN_CROP = (
    "A cache would keep one draw of the random crop for all epochs. Cache a source with "
    'crop=None, "center" or "letterbox", at a larger size, and put the random crop in the model.'
)


class Decoder(Protocol):
    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        """Writes each row's image into `images`, which is on the device."""


@dataclasses.dataclass
class ImageSteps(Steps):
    options: Options
    transform: Callable[[Batch, Any], Any] | None
    make_decoder: Callable[[], Decoder]
    threads: int

    def __post_init__(self) -> None:
        self.passes = self.options.passes
        if self.options.listing.boxes and self.transform is None:
            self.box_format = self.options.box_format
        self.has_users_routine, self.rows_are_items = self.transform is not None, True
        self.cannot_be_cached = _FROZEN_CROP if self.options.cropping.p else ""

    def open(self, steps: range, options: ReadOptions, runtime: Runtime) -> Routine:
        return _Loading(self, options.may_substitute, runtime)


class _Loading(Routine):
    """Once its reading is closed, it stops waiting for files."""

    def __init__(self, steps: ImageSteps, may_substitute: bool, runtime: Runtime) -> None:
        self._steps = steps
        skips = steps.options.skips and may_substitute
        self._options = steps.options._replace(skips=skips, seed=runtime.seed)
        self._threads = ThreadPool.of(runtime, steps.threads)
        self._decoder = runtime.keep("decoder", steps.make_decoder)
        self._closed: futures.Future[None] = futures.Future()

    def __call__(self, batch: Batch, workspace: Workspace) -> Any:
        steps, options, size = self._steps, self._options, self._options.cropping
        shape = (size.height, size.width, options.pixels.channels)
        shape = (shape[2], *shape[:2]) if options.is_channels_first else shape
        images = batch.empty((batch.size, *shape), options.pixels.dtype)
        places = steps.passes.places(batch.step)[batch.offset : batch.offset + batch.size]
        order = steps.passes.order(workspace.runtime, batch.epoch or 0)
        run = functools.partial(for_each, self._threads, closed=self._closed)
        rows = Rows(options, [int(order[place]) for place in places], batch, run)

        def fill(masks: np.ndarray | None = None) -> None:
            rows.masks = masks
            self._decoder.fill(images, rows, batch, workspace.device)
            rows.masks = None  # or the batch would look as if the routine had kept it

        if options.listing.masks:
            masks = batch.empty((batch.size, size.height, size.width), "int32")
            workspace.device.write(masks, fill)
        else:
            fill()
        y: Any = optree.tree_map(lambda x: workspace.copy_of(x, x.dtype), rows.targets())
        if options.listing.masks:
            y = masks if y is None else {"segmentation_masks": masks, "bounding_boxes": y}
        result = images if y is None else (images, y)
        return result if steps.transform is None else steps.transform(batch, result)

    def close(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._threads.is_given_up.set()
        self._closed.set_result(None)
