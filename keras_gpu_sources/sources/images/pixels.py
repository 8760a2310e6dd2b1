"""From the values in a file to the bands and the dtype that the user asked for."""

from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.sources.images.files import BadFile

_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4, "all": 0}
_DTYPES = ("uint8", "uint16", "float32")
_DIM = 2**14  # 16 bits that stay below this are most likely 10, 12 or 14


class PixelFormat(NamedTuple):
    color_mode: str
    channels: int  # for "all" it is 0 until a file has been read
    given_dtype: str | None
    background: tuple[float, ...]  # from 0 to 255

    @classmethod
    def of(cls, color_mode: Any, dtype: Any, background: Any) -> "PixelFormat":
        channels = _CHANNELS[arguments.choice("color_mode", color_mode, _CHANNELS)]
        if dtype is not None:
            dtype = arguments.choice("dtype", getattr(dtype, "__name__", str(dtype)), _DTYPES)
        colors = background if arguments.is_triple(background) else [background]
        colors = tuple(arguments.number("background", value, 0, 255) for value in colors)
        return cls(color_mode, channels, dtype, colors)

    @property
    def dtype(self) -> str:
        return self.given_dtype or "uint8"


class Bands(NamedTuple):
    """What a file holds."""

    values: np.ndarray  # `(height, width, bands)`
    bits: int
    is_picture: bool = True  # grey or RGB, and perhaps alpha
    is_premultiplied: bool = False
    is_inverted: bool = False  # whether 0 is white

    @property
    def has_alpha(self) -> bool:
        return self.is_picture and self.values.shape[2] in (2, 4)

    @property
    def white(self) -> float:
        """And the alpha of an opaque pixel."""
        return 1.0 if self.values.dtype.kind == "f" else 2**self.bits - 1


def converted(bands: Bands, wanted: PixelFormat) -> tuple[np.ndarray, float]:
    """The pixels, and the value of white. With "rgba", and only then, a picture keeps its alpha."""
    count = bands.values.shape[2]
    if wanted.color_mode == "all" and wanted.channels not in (0, count):
        raise BadFile(
            f"it has {count} bands, but the first file has {wanted.channels}. With "
            'color_mode="all" all files need the same number'
        )
    if wanted.color_mode != "all" and not bands.is_picture:
        raise BadFile(
            f'its {count} bands are not those of a grey or an RGB picture. Pass color_mode="all", '
            "and for their own values a `dtype`"
        )
    bands = _in_8_bits(bands, wanted) if wanted.dtype == "uint8" else bands
    values, white = _exactly(bands.values, wanted.dtype), bands.white
    if wanted.color_mode == "all" or not bands.has_alpha:
        return values, white
    colors, alpha = values[..., :-1], values[..., -1:]
    if (alpha == white).all():
        return colors, white
    shares = alpha * np.float32(1 / white)
    if wanted.color_mode == "rgba":
        if bands.is_premultiplied:
            colors = in_dtype(colors / np.maximum(shares, 1e-9), wanted.dtype)
        return np.dstack([np.broadcast_to(colors, (*colors.shape[:2], 3)), alpha]), white
    background = np.array(wanted.background, np.float32) * np.float32(white / 255)
    shown = colors if bands.is_premultiplied else colors * shares
    return in_dtype(shown + background * (1 - shares), wanted.dtype), white


def in_dtype(values: np.ndarray, dtype: Any) -> np.ndarray:
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype, copy=False)
    return np.clip(values + 0.5, 0, np.iinfo(dtype).max).astype(dtype)


def _in_8_bits(bands: Bands, wanted: PixelFormat) -> Bands:
    values = bands.values
    if values.dtype.kind != "u" or bands.bits > 16:
        kind = {"f": "floats", "i": "signed integers"}.get(values.dtype.kind, "of over 16 bits")
        raise BadFile(
            f'its pixels are {kind}, and so have no known range. Pass dtype="float32" to keep them'
        )
    colors = slice(-1 if bands.has_alpha else None)
    if bands.bits == 16 and not wanted.given_dtype and (most := values[..., colors].max()) < _DIM:
        raise BadFile(
            f"its values have 16 bits, but end at {most}, so 8 bits would keep few levels. Pass "
            'dtype="uint16" or "float32" to keep them, or "uint8" to scale them down from 65535'
        )
    if bands.bits > 8:
        values = (values >> (bands.bits - 8)).astype(np.uint8)
    if bands.is_inverted:
        values[..., colors] ^= 255
    return bands._replace(values=values, bits=8)


def _exactly(values: np.ndarray, dtype: str) -> np.ndarray:
    """Only float64 may be rounded."""
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype, copy=False)
    is_rounded = values.dtype.kind == result.dtype.kind == "f"
    if not (is_rounded or np.can_cast(values.dtype, dtype) or (result == values).all()):
        raise BadFile(
            f"its {values.dtype} values, from {values.min()} to {values.max()}, do not all fit "
            f'dtype="{dtype}". The widest is "float32", which holds integers up to 2**24'
        )
    return result
