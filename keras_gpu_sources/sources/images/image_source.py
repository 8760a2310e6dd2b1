"""A source over image files."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from keras_gpu_sources import arguments
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.steps import Passes
from keras_gpu_sources.layers import RandomResizedCrop
from keras_gpu_sources.sources.array_source import CacheableSource
from keras_gpu_sources.sources.images import listing
from keras_gpu_sources.sources.images.loading import Decoder, ImageSteps, Options
from keras_gpu_sources.sources.images.windows import Cropping
from keras_gpu_sources.sources.thread_pool import MOST_THREADS, worker_count

_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}
_MOST_PIXELS = 2**30
_EXTRAS = {"opencv": "`[images]`", "nvimgcodec": "`[nvimgcodec-cu12]` or `[nvimgcodec-cu13]`"}


class ImageSource(CacheableSource):
    """Reads image files into uint8 batches, which are resized with antialiasing.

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
        class_names: The classes, in the order of their numbers. By default they are sorted.
        color_mode: "rgb", "grayscale" or "rgba".
        shuffle: Whether each pass has a new order.
        validation_split: The share of the files that is kept for validation. Which they are depends
            only on their names, and not on `seed` or `shuffle`.
        subset: "training" or "validation". "both" gives a pair of sources, of which the second is
            not shuffled.
        crop: None stretches the whole image. "center" takes the largest centred window that has the
            output's shape. A `kgs.layers.RandomResizedCrop` draws its window on the full-size
            image; for the validation subset it takes the centre, as it does at inference.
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
        directory: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        image_size: int | Sequence[int],
        batch_size: int,
        labels: Any = "inferred",
        label_mode: str | None = "int",
        class_names: Sequence[str] | None = None,
        color_mode: str = "rgb",
        shuffle: bool = True,
        validation_split: float | None = None,
        subset: str | None = None,
        crop: str | RandomResizedCrop | None = None,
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
        batches = Passes(batch_size, shuffle=shuffle)
        share = listing.checked_split(validation_split, subset)
        cropping = Cropping.of(image_size, crop, interpolation, subset == "validation")
        channels = _CHANNELS[arguments.choice("color_mode", color_mode, _CHANNELS)]
        is_channels_first = arguments.data_format(data_format) == "channels_first"
        max_pixels = arguments.size("max_pixels", max_pixels, _MOST_PIXELS, "OpenCV stops there")
        skips = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        follow_links = arguments.flag("follow_links", follow_links)
        if transform is not None:
            arguments.function("transform", transform, "transform(batch, rows)")
        count = worker_count(workers, MOST_THREADS)
        make_decoder = _decoder(decoder, count)

        found = listing.list_files(
            directory, labels, label_mode, class_names, follow_links, verbose
        )
        used = found if share is None else found.subset(str(subset), share)
        if verbose:
            print(found.summary() + (f" Using {len(used.paths)} for {subset}." if share else ""))
        passes = batches.over(len(used.paths), drop_remainder)
        options = Options(
            paths=used.paths,
            working_folder=os.getcwd(),
            cropping=cropping,
            channels=channels,
            is_channels_first=is_channels_first,
            max_pixels=max_pixels,
            skips=skips,
        )
        steps = ImageSteps(passes, options, used.labels, transform, make_decoder, count)
        # With no transform, only this package's own work runs on the stream.
        super().__init__(steps, seed, device, prefetch, isolated_stream=transform is None)
        self.workers = count
        # Copies, so that sorting one of them changes no batch.
        names = used.labels and used.labels.class_names
        self.__file_paths, self.__class_names = list(used.paths), list(names) if names else None

    if not TYPE_CHECKING:

        @functools.wraps(__init__, assigned=())  # so that `help` shows the arguments
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("subset") != "both":
                return super().__new__(cls)
            args = list(map(_reusable, args))
            kwargs = {name: _reusable(value) for name, value in kwargs.items()}
            training = cls(*args, **kwargs | {"subset": "training"})
            return training, cls(*args, **kwargs | {"subset": "validation", "shuffle": False})

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, by its number, or None if there are no classes."""
        return self.__class_names

    @property
    def file_paths(self) -> list[str]:
        """This subset's files, in the order in which `shuffle=False` gives them."""
        return self.__file_paths


def _reusable(argument: Any) -> Any:
    """Both subsets read the arguments, and `Path.glob` gives its paths only once."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _decoder(name: str, threads: int) -> Callable[[], Decoder]:
    arguments.choice("decoder", name, _EXTRAS)
    try:
        if name == "opencv":
            from keras_gpu_sources.sources.images.with_opencv import OpenCV

            return OpenCV
        from keras_gpu_sources.sources.images.with_nvimgcodec import NvImageCodec

        return functools.partial(NvImageCodec, threads)
    except ImportError as error:
        raise ImportError(
            f"ImageSource's decoder could not be imported ({error}). Install this package with "
            f"the extra {_EXTRAS[name]}. Received: decoder={name!r}"
        ) from error
