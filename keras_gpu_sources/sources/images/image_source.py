"""A source over image files."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Passes
from keras_gpu_sources.layers import RandomResizedCrop, RandomScaledCrop
from keras_gpu_sources.ops.boxes import FORMATS
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.images import boxes as boxing
from keras_gpu_sources.sources.images import labels as labelling
from keras_gpu_sources.sources.images import listing, paths
from keras_gpu_sources.sources.images.files import BadFile
from keras_gpu_sources.sources.images.loading import Decoder, ImageSteps, Options
from keras_gpu_sources.sources.images.pixels import PixelFormat
from keras_gpu_sources.sources.images.windows import Cropping
from keras_gpu_sources.sources.source import reader_of
from keras_gpu_sources.sources.thread_pool import MOST_THREADS, worker_count

_MOST_PIXELS = 2**30
_EXTRAS = {"opencv": "`[images]`", "nvimgcodec": "`[nvimgcodec-cu12]` or `[nvimgcodec-cu13]`"}
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class ImageSource(CacheableSource):
    """Reads image files with their labels, masks or boxes, and resizes them with antialiasing.

    It takes the place of `keras.utils.image_dataset_from_directory`.

    Args:
        directory: A folder, or a list of paths.
        image_size: `(height, width)`, or one integer for both.
        batch_size: The rows in a batch, over all replicas.
        labels: "inferred" takes each subfolder for a class. Otherwise None, or an integer or a name
            for each file. A folder's files are in the order of their paths.
        label_mode: "int" gives int32 of shape `(batch,)`, "categorical" one-hot float32, and
            "binary" float32 of shape `(batch, 1)`. "raw" gives `labels` as they are, for regression
            or several labels an image. With None a batch is the images alone.
        masks: A folder in which each image has a mask of its name, or a list of paths. `y` is then
            int32 class ids of shape `(batch, height, width)`.
        boxes: A COCO file, a folder of YOLO's text files, or a list with a dict of "boxes" and
            "labels" for each image. `y` is then such a dict, padded with the label -1. With `masks`
            too, `y` has the keys "segmentation_masks" and "bounding_boxes".
        bounding_box_format: That of `y`, of a list of `boxes`, and of `to_file_coordinates`.
        max_boxes: How many boxes `y` has room for. By default, the most that any image has.
        class_names: The classes, in the order of their numbers. By default they are sorted.
        color_mode: "rgb", "grayscale", "rgba", or "all" for every band of a file.
        dtype: "uint16" and "float32" keep a file's values, and "uint8" scales 16 bits down. None
            is "uint8", but refuses a file of 16 bits whose values all lie below 2**14.
        background: The grey or the RGB colour, from 0 to 255, that shows through transparency.
        shuffle: Whether each pass has a new order. A validation subset is never shuffled.
        sampling: A weight for each file, before any split, or "balanced" for an equal share of each
            class. A pass then draws its files with replacement, but not in a validation subset.
        validation_split: The share of the files that is kept for validation. Which they are depends
            only on their names, and not on `seed` or `shuffle`.
        subset: "training" or "validation". "both" gives a pair of sources.
        stratify: Whether each class is split by that share.
        crop: None stretches the whole image. "center" takes the largest centred window that has the
            output's shape, and "letterbox" pads the image to that shape. A `RandomResizedCrop` or
            a `RandomScaledCrop` of `kgs.layers` draws its window on the full-size image. For the
            validation subset they stand for "center" and "letterbox".
        on_error: "raise", or "skip" to put another image in a bad file's place, with a warning.
        decoder: "opencv" decodes on worker threads, and "nvimgcodec" on the source's GPU.
        interpolation: "bilinear", or "nearest", which does not antialias.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        follow_links: Whether to enter links to folders inside a class's folder.
        max_pixels: A file with more pixels is a bad file, and is not decoded.
        drop_remainder: Whether to leave out a last batch that is short.
        transform: As for `ArraySource`. It gets `images`, or `(images, labels)`, on the device.
        workers: The number of threads. By default, one for each core.
        verbose: Whether to show the progress of a long scan, and what was found.
        seed, device, prefetch: As for `DeviceSource`.

    Examples:
        >>> crop = kgs.layers.RandomResizedCrop(224, 224)
        >>> training, validation = kgs.ImageSource(
        ...     "flowers", image_size=224, batch_size=64, crop=crop,
        ...     validation_split=0.2, subset="both",
        ... )
        >>> model.fit(training, validation_data=validation, epochs=10)
    """

    def __init__(
        self,
        directory: Paths,
        *,
        image_size: int | Sequence[int],
        batch_size: int,
        labels: Any = "inferred",
        label_mode: str | None = "int",
        masks: Paths | None = None,
        boxes: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
        bounding_box_format: str = "xyxy",
        max_boxes: int | None = None,
        class_names: Sequence[str] | None = None,
        color_mode: str = "rgb",
        dtype: Any = None,
        background: float | Sequence[float] = 255,
        shuffle: bool = True,
        sampling: Any = None,
        validation_split: float | None = None,
        subset: str | None = None,
        stratify: bool = False,
        crop: str | RandomResizedCrop | RandomScaledCrop | None = None,
        on_error: str = "raise",
        decoder: str = "opencv",
        interpolation: str = "bilinear",
        data_format: str | None = None,
        follow_links: bool = True,
        max_pixels: int = 2**28,
        drop_remainder: bool = False,
        transform: Callable[[Batch, Any], Any] | None = None,
        workers: int | None = None,
        verbose: bool = True,
        seed: int | None = None,
        device: str = "auto",
        prefetch: int = 2,
    ) -> None:
        # All that can be checked before the scan, which may take minutes.
        is_validation = subset == "validation"
        batches = Passes(
            batch_size, shuffle=arguments.flag("shuffle", shuffle) and not is_validation
        )
        share = listing.checked_split(validation_split, subset, stratify)
        pixels = PixelFormat.of(color_mode, dtype, background)
        cropping = Cropping.of(image_size, crop, interpolation, is_validation, pixels.dtype)
        box_format = arguments.choice("bounding_box_format", bounding_box_format, FORMATS)
        if max_boxes is not None:
            max_boxes = arguments.size(
                "max_boxes", max_boxes, listing.MOST_BOXES, "y has that many"
            )
        is_channels_first = arguments.data_format(data_format) == "channels_first"
        max_pixels = arguments.size("max_pixels", max_pixels, _MOST_PIXELS, "OpenCV stops there")
        skips = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        follow_links = arguments.flag("follow_links", follow_links)
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        count = worker_count(workers, MOST_THREADS)
        make_decoder = _decoder(decoder, count)
        paths.require_same_order(
            directory=directory, labels=labels, masks=masks, boxes=boxes, sampling=sampling
        )
        has_targets = masks is not None or boxes is not None
        labels, names = labelling.checked(labels, label_mode, class_names, has_targets)

        found = listing.list_files(directory, labels, label_mode, names, follow_links, verbose)
        if boxes is not None:
            found = listing.with_boxes(found, boxes, box_format, checks_boxes=not skips)
        if masks is not None:
            found = listing.with_masks(found, masks)
        found = listing.with_sampling(found, None if is_validation else sampling)
        used = found if share is None else found.subset(str(subset), share, stratify)
        if verbose:
            print(found.summary() + (f" Using {len(used.paths)} for {subset}." if share else ""))
        classes = used.labels and used.labels.values
        options = Options(
            listing=used,
            passes=batches.over(len(used.paths), drop_remainder, used.sampling, classes),
            working_folder=os.getcwd(),
            cropping=cropping,
            pixels=pixels,
            is_channels_first=is_channels_first,
            box_format=box_format,
            max_boxes=found.room_for_boxes(max_boxes),
            max_pixels=max_pixels,
            skips=skips,
        )
        if not pixels.channels:  # both subsets go by the same file
            channels = _count_bands(options._replace(listing=found))
            options = options._replace(pixels=pixels._replace(channels=channels))
        steps = ImageSteps(options, transform, make_decoder, count)
        # With no transform, only this package's own work runs on the stream.
        super().__init__(steps, seed, device, prefetch, isolated_stream=transform is None)
        self.workers, self.__options = count, options
        # Copies, so that sorting one of them changes no batch.
        self.__file_paths = list(used.paths)
        self.__class_names = list(used.class_names) if used.class_names else None

    if not TYPE_CHECKING:

        @functools.wraps(__init__, assigned=())  # so that `help` shows the arguments
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("subset") != "both":
                return super().__new__(cls)
            args = list(map(_reusable, args))
            kwargs = {name: _reusable(value) for name, value in kwargs.items()}
            training = cls(*args, **kwargs | {"subset": "training"})
            return training, cls(*args, **kwargs | {"subset": "validation"})

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, by its number, or None if there are no classes."""
        return self.__class_names

    @property
    def file_paths(self) -> list[str]:
        """This subset's files, in the order in which `shuffle=False` gives them."""
        return self.__file_paths

    @property
    def bounding_box_format(self) -> str | None:
        """That of the boxes in `y`. None if there are none, or if a `transform` may change it."""
        return reader_of(self).steps.box_format

    @property
    def labels(self) -> np.ndarray | None:
        """The class number, or the "raw" label, of each of `file_paths`. None if there are none."""
        labels = self.__options.listing.labels
        return None if labels is None else labels.values.copy()

    def resizing(self) -> keras.Layer:
        """A layer that does to a full-size, upright image what a validation subset does.

        Put it before the trained model to serve images of any size. It is never random.
        """
        is_channels_first = self.__options.is_channels_first
        return self.__options.cropping.layer(f"channels_{'first' if is_channels_first else 'last'}")

    def to_file_coordinates(self, boxes: Any) -> Any:
        """Takes predicted boxes back to the pixels of each upright file, and cuts them to it.

        Args:
            boxes: In `bounding_box_format`, with a row for each of `file_paths`: an array, a list
                of arrays, or a dict that has one of those under "boxes".

        Returns:
            The same, as NumPy's float32. A format that starts with "rel_" loses that part.
        """
        if isinstance(boxes, Mapping):
            return {**boxes, "boxes": self.to_file_coordinates(boxes["boxes"])}
        options, moved = self.__options, []
        if options.cropping.p:
            raise ValueError(
                "This source's windows are random. Predict from a validation subset, or from a "
                'source with crop="letterbox", "center" or None.'
            )
        paths.require_one_each("boxes", len(boxes), options.listing.paths)
        for number, row in enumerate(boxes):
            try:
                size = options.read(number).upright_size
            except BadFile as reason:
                raise options.refusal(number, reason) from reason.__cause__
            window = options.cropping.window(*size)
            moved.append(boxing.in_file(row, window, size, options.box_format))
        return moved if isinstance(boxes, list | tuple) else np.stack(moved)


def _count_bands(options: Options) -> int:
    """Those of the first file that can be read."""
    from keras_gpu_sources.sources.images import on_host

    for number in range(len(options.listing.paths)):
        try:
            return on_host.whole(options.read(number), options.pixels)[0].shape[2]
        except BadFile as reason:
            refusal = options.refusal(number, reason)
            if not options.skips:
                break
    raise refusal


def _reusable(argument: Any) -> Any:
    """Both subsets read the arguments, and `Path.glob` gives its paths only once."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _decoder(name: str, threads: int) -> Callable[[], Decoder]:
    arguments.choice("decoder", name, _EXTRAS)
    try:
        if name == "opencv":
            from keras_gpu_sources.sources.images.on_host import OnHost

            return OnHost
        from keras_gpu_sources.sources.images.with_nvimgcodec import NvImageCodec

        return functools.partial(NvImageCodec, threads)
    except ImportError as error:
        raise ImportError(
            f"ImageSource's decoder could not be imported ({error}). Install this package with "
            f"the extra {_EXTRAS[name]}. Received: decoder={name!r}"
        ) from error
