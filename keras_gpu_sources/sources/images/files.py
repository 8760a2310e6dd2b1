"""Reads an image file, and what its header says, before any pixel is decoded.

Pillow is imported late, so that `ImageSource` can say which extra is missing.
"""

import contextlib
import functools
import io
import re
from typing import Any, NamedTuple

END_OF_JPEG = b"\xff\xd9"
_ORIENTATION = 0x0112


@functools.cache
def _readers() -> list[tuple[re.Pattern[bytes], Any]]:
    """Not through `Image.open`, which has a pixel limit of its own, and a lower one."""
    from PIL.BmpImagePlugin import BmpImageFile
    from PIL.GifImagePlugin import GifImageFile
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile
    from PIL.TiffImagePlugin import TiffImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    return [
        (re.compile(rb"\xff\xd8\xff"), JpegImageFile),
        (re.compile(rb"\x89PNG"), PngImageFile),
        (re.compile(rb"RIFF....WEBP", re.DOTALL), WebPImageFile),
        (re.compile(rb"II[*+]\0|MM\0[*+]"), TiffImageFile),
        (re.compile(rb"BM"), BmpImageFile),
        (re.compile(rb"GIF8"), GifImageFile),
    ]


class BadFile(Exception):
    """Its text completes the sentence "The file cannot be used:"."""


class ImageFile(NamedTuple):
    data: bytes
    format: str
    height: int  # as stored, before it is turned upright
    width: int
    orientation: int  # EXIF's, from 1 to 8
    header: Any  # Pillow's image, with no pixel loaded

    def undecodable(self) -> BadFile:
        return BadFile(f"its {self.format} data are corrupt or truncated")


def read(path: str, max_pixels: int) -> ImageFile:
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError as error:
        raise BadFile(f"it cannot be read ({error.strerror})") from error
    reader = next((reader for start, reader in _readers() if start.match(data)), None)
    if reader is None:
        raise BadFile(
            f"it is not a JPEG, PNG, BMP, WebP, TIFF or GIF image, and starts with {data[:16]!r}"
            if data
            else "it is empty"
        )
    try:
        header = reader(stream := io.BytesIO(data))
    except Exception as error:  # Pillow's parsers fail in many ways
        raise BadFile(
            f"its {reader.format} header is corrupt, truncated or of a rare kind ({error})"
        ) from error
    width, height = header.size
    if width * height > max_pixels:
        raise BadFile(f"its {width} x {height} pixels are more than max_pixels={max_pixels}")
    if header.mode in ("F", "I"):
        raise BadFile("its pixels are floats, signed or of 32 bits, and so have no known range")
    # Some decoders fill in what is missing. The mark may be anywhere: phones append a video.
    if reader.format == "JPEG" and data.rfind(END_OF_JPEG, stream.tell()) < 0:
        raise BadFile("its JPEG data are truncated")
    return ImageFile(data, reader.format, height, width, _orientation(header), header)


def _orientation(header: Any) -> int:
    """A TIFF's is always 1 here: Pillow gives its upright size, and turns it as it decodes."""
    if "exif" in header.info:
        from PIL import Image

        with contextlib.suppress(Exception):  # as a viewer does, show a broken tag's image as it is
            exif = Image.Exif()
            exif.load(header.info["exif"])
            if exif.get(_ORIENTATION) in range(1, 9):
                return int(exif[_ORIENTATION])
    return 1
