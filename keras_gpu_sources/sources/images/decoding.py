"""Gives each kind of file to the library that reads it right.

OpenCV is the fastest, but drops some alpha and knows no palette. Pillow cuts colours to 8 bits.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from keras_gpu_sources.sources.images import jpeg
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.pixels import Bands

_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # each is one bit, which goes with any colour flag
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_PNG_BITS, _PNG_COLOR_TYPE, _GREY_AND_ALPHA = 24, 25, 4  # two places in the file, and a type


class Budget:
    """Bounds the decoded bytes of all workers of all sources. A larger image is decoded alone."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.reset()

    def reset(self) -> None:
        self._used, self._freed, self._queue = 0, threading.Condition(), threading.Lock()

    @contextlib.contextmanager
    def holding(self, count: int) -> Iterator[None]:
        with self._queue, self._freed:  # in turn, or small images would pass a large one for ever
            self._freed.wait_for(lambda: not self._used or self._used + count <= self.most)
            self._used += count
        try:
            yield
        finally:
            with self._freed:
                self._used -= count
                self._freed.notify()


budget = Budget(2**30)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=budget.reset)


def is_plain(file: ImageFile) -> bool:
    """Whether it is an opaque picture of 8 bits, of a kind that OpenCV and nvImageCodec read."""
    if file.format == "JPEG":
        return True
    is_usual = file.format in ("PNG", "BMP", "WEBP")
    return is_usual and not (file.header.has_transparency_data or _is_deep(file))


def plain(file: ImageFile, is_grey: bool, factor: int = 1) -> np.ndarray:
    """RGB, or a JPEG's grey if that is wanted, as it is stored and at `1 / factor` of its size."""
    is_jpeg = file.format == "JPEG"
    colour = cv2.IMREAD_GRAYSCALE if is_jpeg and is_grey else cv2.IMREAD_COLOR_RGB
    flags, data = colour | cv2.IMREAD_IGNORE_ORIENTATION, file.data
    if is_jpeg and file.header.is_one_scan:
        data = jpeg.without_end(data, file.header.has_end)
    elif is_jpeg and not file.header.has_end:
        data, other = jpeg.endings(data)
        if not np.array_equal(by_opencv(file, data, flags), by_opencv(file, other, flags)):
            raise file.undecodable()
    return by_opencv(file, data, flags | _REDUCED[factor], factor)


def bands(file: ImageFile, keeps_values: bool, needs_all: bool = False) -> Bands:
    """Any file. Unless it `keeps_values`, a format that states its depth may be scaled by that."""
    if file.format == "JPEG":
        return Bands(plain(file, file.header.channels == 1), 8)
    if not isinstance(file.header, Image.Image):
        return _of_tiff(file, needs_all)
    if _is_deep(file) or (keeps_values and file.format in ("AVIF", "JPEG2000")):
        values = by_opencv(file, file.data, cv2.IMREAD_UNCHANGED)
        order = [2, 1, 0, 3][: values.shape[2]] if values.shape[2] > 2 else slice(None)
        is_grey = file.format == "PNG" and file.data[_PNG_COLOR_TYPE] == _GREY_AND_ALPHA
        return Bands(values[..., [0, -1] if is_grey else order], 8 * values.itemsize)
    image = file.header
    if image.mode.startswith(("I", "F")):
        values = by_pillow(file)
        return Bands(values, 8 * values.itemsize)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return Bands(by_pillow(file, mode + "A" * image.has_transparency_data), 8)


def by_pillow(file: ImageFile, mode: str | None = None) -> np.ndarray:
    with _as_bad_file(file):
        image = file.header if mode in (None, file.header.mode) else file.header.convert(mode)
        return _checked(file, np.asarray(image))


def _is_deep(file: ImageFile) -> bool:
    if file.format == "PPM":  # whose greatest value is the last argument of Pillow's decoder
        most = file.header.tile[0].args[-1]
        return file.header.mode == "I" or (isinstance(most, int) and most > 255)
    return file.format == "PNG" and file.data[_PNG_BITS] == 16


def _of_tiff(file: ImageFile, needs_all: bool) -> Bands:
    from keras_gpu_sources.sources.images import tiff

    header = file.header
    if needs_all and header.has_unnamed_pages:
        raise BadFile(
            f"its pages, of the shape {header.series.shape} in all, may or may not be bands. Save "
            'it with tifffile\'s planarconfig="contig" if bands come last, or else "separate"'
        )
    with _as_bad_file(file):
        values = _checked(file, tiff.values(header))
    is_picture = header.bands == header.colors or header.has_alpha
    bits = header.series.keyframe.bitspersample
    return Bands(values, bits, is_picture, header.is_premultiplied, header.is_inverted)


def by_opencv(file: ImageFile, data: bytes, flags: int, factor: int = 1) -> np.ndarray:
    try:
        return _checked(file, cv2.imdecode(np.frombuffer(data, np.uint8), flags), factor)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(f"OpenCV could not decode an image: {error.err}") from error
        raise BadFile(f"OpenCV refuses it ({error.err})") from error


def _checked(file: ImageFile, values: np.ndarray | None, factor: int = 1) -> np.ndarray:
    if values is None or values.shape[:2] != (-(-file.height // factor), -(-file.width // factor)):
        raise file.undecodable()
    return np.atleast_3d(values)


@contextlib.contextmanager
def _as_bad_file(file: ImageFile) -> Iterator[None]:
    try:
        yield
    except (MemoryError, BadFile):
        raise
    except Image.DecompressionBombError as error:
        raise BadFile("it has more pixels than `PIL.Image.MAX_IMAGE_PIXELS` allows") from error
    except Exception as error:  # the decoders fail in many ways
        raise file.undecodable(error) from error
