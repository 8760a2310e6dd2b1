"""Reads an image file, and what its header says, before any pixel is decoded.

The libraries are imported late, so that `ImageSource` can say which one is missing.
"""

import contextlib
import importlib
import io
import re
import zlib
from typing import Any, NamedTuple

from keras_gpu_sources.sources.images import jpeg

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
NEEDS_HEIF = "HEIC needs the library pillow-heif: `pip install pillow-heif`"
_MOST_BYTES_A_PIXEL = 8  # that `max_pixels` allows for: four bands of 16 bits
_FIRST_BYTES = 120_000  # which `malloc` serves with no call to the system
_ORIENTATION = 0x0112

# How each format starts, and Pillow's reader. `Image.open` has a lower pixel limit of its own.
_FORMATS = {
    re.compile(start, re.DOTALL): reader
    for start, reader in {
        jpeg.START: "JPEG",
        rb"\x89PNG": "PIL.PngImagePlugin.PngImageFile",
        rb"RIFF....WEBP": "PIL.WebPImagePlugin.WebPImageFile",
        rb"II[*+]\0|MM\0[*+]": "PIL.TiffImagePlugin.TiffImageFile",
        rb"BM": "PIL.BmpImagePlugin.BmpImageFile",
        rb"GIF8": "PIL.GifImagePlugin.GifImageFile",
        rb"P[1-6]\s": "PIL.PpmImagePlugin.PpmImageFile",
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "PIL.Jpeg2KImagePlugin.Jpeg2KImageFile",
        rb"....ftyp(....)*?avi[fs]": "PIL.AvifImagePlugin.AvifImageFile",
        rb"....ftyp(he[iv][cxms]|m[is]f1)": "pillow_heif.HeifImageFile",
    }.items()
}


class BadFile(Exception):
    """Its text completes the sentence "An image cannot be used:"."""


class ImageFile(NamedTuple):
    data: bytes
    format: str
    height: int  # as stored, before it is turned upright
    width: int
    orientation: int  # EXIF's, from 1 to 8
    header: Any  # a `jpeg.Header`, a `tiff.Header`, or Pillow's image with no pixel loaded
    decoded_bytes: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)

    def undecodable(self, detail: object = "") -> BadFile:
        return BadFile(
            f"its {self.format} data are corrupt or truncated{detail and f' ({detail})'}"
        )


def read(path: str, max_pixels: int) -> ImageFile:
    try:
        with open(path, "rb", buffering=0) as stream:
            data = stream.read(_FIRST_BYTES)
            reader = _reader_for(data[:64])  # before a large file of junk is read
            if more := stream.read(1):  # each call to the system hands over the global lock
                data = b"".join((data, more, stream.read()))
    except OSError as error:
        raise BadFile(f"it cannot be read ({error.strerror})") from error
    file = _as_jpeg(data) if reader == "JPEG" else _as_other(data, reader)
    size = f"its {file.width} x {file.height} pixels"
    if file.width * file.height > max_pixels:
        raise BadFile(f"{size} are more than max_pixels={max_pixels}")
    if file.decoded_bytes > _MOST_BYTES_A_PIXEL * max_pixels:
        raise BadFile(
            f"{size} take {file.decoded_bytes} bytes, more than {_MOST_BYTES_A_PIXEL} times "
            f"max_pixels={max_pixels}"
        )
    return file


def _reader_for(start: bytes) -> str:
    for pattern, reader in _FORMATS.items():
        if pattern.match(start):
            return reader
    raise BadFile(
        f"it is not a JPEG, a PNG or another known image, and starts with {start[:16]!r}"
        if start
        else "it is empty"
    )


def _as_jpeg(data: bytes) -> ImageFile:
    header = jpeg.header(data)
    if header is None or not (pixels := header.height * header.width):
        raise BadFile("its JPEG data are corrupt or truncated")
    if header.bits != 8:
        raise BadFile(f"it is a JPEG of {header.bits} bits, and only 8 can be read")
    orientation = _orientation(header.exif)
    return ImageFile(data, "JPEG", header.height, header.width, orientation, header, 4 * pixels)


def _as_other(data: bytes, reader: str) -> ImageFile:
    module, _, name = reader.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), name)
        if kind.format == "TIFF":
            from keras_gpu_sources.sources.images import tiff
    except ImportError as error:
        advice = NEEDS_HEIF if "heif" in module else "Install this package's extra `[images]`"
        raise ImportError(
            f"An image needs {error.name}, which is not installed. {advice}."
        ) from None
    try:
        if kind.format == "TIFF" and (own := tiff.header(data)):
            return ImageFile(data, "TIFF", *own.size, own.orientation, own, own.decoded_bytes)
        header = kind(io.BytesIO(data))
    except Exception as error:  # the parsers fail in many ways
        raise BadFile(
            f"its {kind.format} header is corrupt, truncated or of a rare kind ({error})"
        ) from error
    # A TIFF has no such entry. Pillow gives its upright size, and turns it as it decodes.
    exif = header.info.get("exif") or (_late_exif(data) if kind.format == "PNG" else None)
    size = header.height, header.width
    return ImageFile(data, kind.format, *size, _orientation(exif), header, 4 * size[0] * size[1])


def _late_exif(png: bytes) -> bytes | None:
    """The chunk may follow the pixels, where Pillow finds it only by decoding them."""
    if (start := png.rfind(b"eXIf")) < 4:
        return None
    end = start + 4 + int.from_bytes(png[start - 4 : start])
    is_a_chunk = zlib.crc32(png[start:end]).to_bytes(4) == png[end : end + 4]
    return png[start + 4 : end] if is_a_chunk else None


def _orientation(exif: bytes | None) -> int:
    if exif:
        from PIL import Image

        with contextlib.suppress(Exception):  # as a viewer does, show a broken tag's image as it is
            tags = Image.Exif()
            tags.load(exif)
            if tags.get(_ORIENTATION) in range(1, 9):
                return int(tags[_ORIENTATION])
    return 1
