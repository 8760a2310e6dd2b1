"""Reads an image file, and what its header says, before any pixel is decoded.

Pillow is imported late, so that `ImageSource` can say which extra is missing.
"""

import contextlib
import functools
import io
import re
from typing import Any, NamedTuple

from keras_gpu_sources.sources.images import jpeg

_ORIENTATION = 0x0112


class BadFile(Exception):
    """Its text completes the sentence "An image cannot be used:"."""


class ImageFile(NamedTuple):
    data: bytes
    format: str
    height: int  # as stored, before it is turned upright
    width: int
    orientation: int  # EXIF's, from 1 to 8
    header: Any  # a `jpeg.Header`, or else Pillow's image with no pixel loaded

    def undecodable(self) -> BadFile:
        return BadFile(f"its {self.format} data are corrupt or truncated")


def read(path: str, max_pixels: int) -> ImageFile:
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read()
    except OSError as error:
        raise BadFile(f"it cannot be read ({error.strerror})") from error
    file = _as_jpeg(data) if data.startswith(jpeg.START) else _as_other(data)
    if file.width * file.height > max_pixels:
        raise BadFile(
            f"its {file.width} x {file.height} pixels are more than max_pixels={max_pixels}"
        )
    return file


def _as_jpeg(data: bytes) -> ImageFile:
    header = jpeg.header(data)
    if header is None or not header.height * header.width:
        raise BadFile("its JPEG data are corrupt or truncated")
    if header.bits != 8:
        raise BadFile(f"it is a JPEG of {header.bits} bits, and only 8 can be read")
    return ImageFile(data, "JPEG", header.height, header.width, _orientation(header.exif), header)


def _as_other(data: bytes) -> ImageFile:
    reader = next((reader for start, reader in _readers() if start.match(data)), None)
    if reader is None:
        raise BadFile(
            f"it is not a JPEG, PNG, BMP, WebP, TIFF or GIF image, and starts with {data[:16]!r}"
            if data
            else "it is empty"
        )
    try:
        header = reader(io.BytesIO(data))
    except Exception as error:  # Pillow's parsers fail in many ways
        raise BadFile(
            f"its {reader.format} header is corrupt, truncated or of a rare kind ({error})"
        ) from error
    if header.mode in ("F", "I"):
        raise BadFile("its pixels are floats, signed or of 32 bits, and so have no known range")
    # A TIFF has no such entry. Pillow gives its upright size, and turns it as it decodes.
    orientation = _orientation(header.info.get("exif"))
    return ImageFile(data, reader.format, header.height, header.width, orientation, header)


@functools.cache
def _readers() -> list[tuple[re.Pattern[bytes], Any]]:
    """Not through `Image.open`, which has a pixel limit of its own, and a lower one."""
    from PIL.BmpImagePlugin import BmpImageFile
    from PIL.GifImagePlugin import GifImageFile
    from PIL.PngImagePlugin import PngImageFile
    from PIL.TiffImagePlugin import TiffImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    return [
        (re.compile(rb"\x89PNG"), PngImageFile),
        (re.compile(rb"RIFF....WEBP", re.DOTALL), WebPImageFile),
        (re.compile(rb"II[*+]\0|MM\0[*+]"), TiffImageFile),
        (re.compile(rb"BM"), BmpImageFile),
        (re.compile(rb"GIF8"), GifImageFile),
    ]


def _orientation(exif: bytes | None) -> int:
    if exif:
        from PIL import Image

        with contextlib.suppress(Exception):  # as a viewer does, show a broken tag's image as it is
            tags = Image.Exif()
            tags.load(exif)
            if tags.get(_ORIENTATION) in range(1, 9):
                return int(tags[_ORIENTATION])
    return 1
