"""The values in a TIFF, by tifffile. Pillow scrambles planar files, and knows few dtypes."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

_GREY = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_KEPT = "YXCS"  # rows, columns, channels and samples. Along any other axis the first is taken
_ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA


class Header(NamedTuple):
    series: Any
    size: tuple[int, int]
    bands: int
    colors: int  # how many of the bands are grey or RGB
    orientation: int

    @property
    def decoded_bytes(self) -> int:
        return math.prod(self.size) * self.bands * self.series.dtype.itemsize

    @property
    def has_alpha(self) -> bool:
        extra = self.series.keyframe.extrasamples or _ALPHAS  # OpenCV does not name its alpha
        is_one_more = self.series.keyframe.samplesperpixel == self.bands == self.colors + 1
        return is_one_more and extra[0] in _ALPHAS and (self.colors == 3 or extra is not _ALPHAS)

    @property
    def is_premultiplied(self) -> bool:
        return tuple(self.series.keyframe.extrasamples) == (EXTRASAMPLE.ASSOCALPHA,)

    @property
    def is_inverted(self) -> bool:
        return self.series.keyframe.photometric == PHOTOMETRIC.MINISWHITE

    @property
    def has_unnamed_pages(self) -> bool:
        """Whether it has several pages, and does not say that they are times, depths or bands."""
        return any(axis in "QI" for axis in self.series.axes)


def header(data: bytes) -> Header | None:
    """None for a palette, inks or bits that have to be turned into colours, which Pillow does."""
    series = tifffile.TiffFile(io.BytesIO(data)).series[0]
    page = series.keyframe
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if page.bitspersample < 8 or not (is_jpeg or page.photometric in (*_GREY, PHOTOMETRIC.RGB)):
        if page.bitspersample > 8 and page.planarconfig != tifffile.PLANARCONFIG.CONTIG:
            raise ValueError(f"planes of {page.photometric!r}")
        return None
    if not all(page.dataoffsets) or not all(page.shaped):  # which tifffile would fill with zeros
        raise ValueError("some of its strips or tiles are missing")
    bands = series.sizes.get("channel", 1) * page.samplesperpixel
    orientation = page.tags.valueof("Orientation")
    return Header(
        series,
        (page.imagelength, page.imagewidth),
        bands,
        1 if page.photometric in _GREY else 3,
        int(orientation) if orientation in range(1, 9) else 1,
    )


def values(header: Header) -> np.ndarray:
    """`(height, width, bands)`. Only the pages of the first time and depth are decoded."""
    series, page = header.series, header.series.keyframe
    outer = len(series.axes) - len(page.axes)
    first = tuple(slice(None) if axis in _KEPT else 0 for axis in series.axes[:outer])
    numbers = np.arange(math.prod(series.shape[:outer])).reshape(series.shape[:outer])[first]
    pages = [series[int(number)].asarray(squeeze=False, maxworkers=1) for number in numbers.flat]
    # Each is (planes, depth, height, width, samples).
    pages = [np.moveaxis(x[:, 0], 0, 2).reshape(*header.size, -1) for x in pages]
    return np.concatenate(pages, 2) if len(pages) > 1 else pages[0]
