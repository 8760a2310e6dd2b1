"""Which part of a file's image becomes the output."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers import RandomResizedCrop, RandomScaledCrop, Resizing

DRAWS = 5  # for each image
_LONGEST_SIDE = 16384  # the kernel numbers an image's bytes with 32 bits
_CROPS = (
    'None, "center", "letterbox", or a `RandomResizedCrop` or `RandomScaledCrop` of `kgs.layers`'
)
_ROUNDING = 1e-3  # of a pixel


class Axis(NamedTuple):
    """Along one axis of an image, edge `i` of the output lies at `start + i * step`."""

    start: float
    step: float  # negative where the file is mirrored
    size: int  # of the output, in pixels

    @property
    def end(self) -> float:
        return self.start + self.size * self.step

    def padded(self, length: int) -> tuple[int, int]:
        """The first pixel and the one after the last, of an image that is padded to the window."""
        low, high = sorted((self.start, self.end))
        return min(math.floor(low + _ROUNDING), 0), max(math.ceil(high - _ROUNDING), length)

    def nearest(self) -> np.ndarray:
        """The pixel under the centre of each of the output's. On an edge it is the later one."""
        return np.floor(self.start + self.step * (np.arange(self.size) + 0.5) + 1e-6).astype(int)

    def reduced(self, factor: int) -> "Axis":
        return Axis(self.start / factor, self.step / factor, self.size)

    def mirrored(self, length: int) -> "Axis":
        return Axis(length - self.start, -self.step, self.size)


class Window(NamedTuple):
    y: Axis
    x: Axis
    is_transposed: bool = False  # whether the image's rows are the output's columns

    def as_stored(self, height: int, width: int, orientation: int) -> "Window":
        """From the upright image to one that is stored at this size, with this EXIF orientation."""
        y, x = (self.x, self.y) if orientation >= 5 else (self.y, self.x)
        y = y.mirrored(height) if orientation in (3, 4, 6, 7) else y
        x = x.mirrored(width) if orientation in (2, 3, 7, 8) else x
        return Window(y, x, orientation >= 5)


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    image = image[::-1] if orientation in (3, 4, 6, 7) else image
    image = image[:, ::-1] if orientation in (2, 3, 7, 8) else image
    return image.swapaxes(0, 1) if orientation >= 5 else image


class Cropping(NamedTuple):
    """`image_size` and `crop`, as plain numbers: worker threads never call the layer."""

    height: int
    width: int
    is_nearest: bool
    kind: str | None  # of the window that is not random: None, "center" or "letterbox"
    p: float = 0.0  # the chance of a random window
    scale: Range = (1.0, 1.0)
    ratio: Range = (1.0, 1.0)
    seed: int | None = None
    fill_value: float = 0.0
    mask_fill_value: int = 0

    @classmethod
    def of(
        cls, image_size: Any, crop: Any, interpolation: Any, is_validation: bool, dtype: str
    ) -> "Cropping":
        size = _checked_size(image_size)
        is_nearest = arguments.interpolation(interpolation) == "nearest"
        if crop is None or (isinstance(crop, str) and crop in ("center", "letterbox")):
            return cls(*size, is_nearest, crop)
        # A subclass that draws in its own way would be ignored.
        matrix = getattr(type(crop), "matrix", None)
        if matrix not in (RandomResizedCrop.matrix, RandomScaledCrop.matrix):
            arguments.refuse("crop", _CROPS, crop)
        if (crop.height, crop.width) != size:
            raise ValueError(
                f"`crop` makes images of {(crop.height, crop.width)}, so `image_size` must be the "
                f"same. Received: image_size={image_size}"
            )
        is_nearest = is_nearest or crop.interpolation == "nearest"
        p, seed = 0.0 if is_validation else crop.p, crop.seed and crop.seed % 2**64
        random = cls(*size, is_nearest, "center", p, tuple(crop.scale), seed=seed)
        if matrix is RandomResizedCrop.matrix:
            return random._replace(ratio=tuple(crop.ratio))
        if crop.fill_mode not in (None, "constant"):
            arguments.refuse("fill_mode", '"constant" in the `crop` of a source', crop.fill_mode)
        fill, mask_fill = crop.fill_value, crop.mask_fill_value or 0
        if dtype != "float32":
            fill = arguments.integer("fill_value", fill, 0, np.iinfo(dtype).max)
        mask_fill = arguments.integer("mask_fill_value", mask_fill, -(2**31), 2**31 - 1)
        return random._replace(kind="letterbox", fill_value=fill, mask_fill_value=mask_fill)

    @property
    def pads(self) -> bool:
        return self.kind == "letterbox"

    def layer(self, data_format: str) -> keras.Layer:
        """What takes the window that is not random, with the same filter."""
        interpolation = "nearest" if self.is_nearest else "bilinear"
        options: dict[str, Any] = {"interpolation": interpolation, "data_format": data_format}
        if self.kind == "center":  # `Resizing` would cut at whole pixels
            return RandomResizedCrop(self.height, self.width, p=0.0, antialias=True, **options)
        if self.pads:
            options |= {"fill_value": self.fill_value, "mask_fill_value": self.mask_fill_value}
        size = self.height, self.width
        return Resizing(*size, pad_to_aspect_ratio=self.pads, antialias=True, **options)

    def window(self, height: int, width: int, draws: Sequence[float] = (1.0,) * DRAWS) -> Window:
        """For an upright image of this size. `draws` are in [0, 1), and by default not random."""
        chance, first, second, left, top = draws
        down, across = float(height), float(width)
        if chance >= self.p:
            left = top = 0.5
        if chance < self.p and self.pads:  # the law of `RandomScaledCrop.matrix`
            scale = self.scale[0] + first * (self.scale[1] - self.scale[0])
            zoom = max(height / self.height, width / self.width) / scale
            down, across = zoom * self.height, zoom * self.width
        elif chance < self.p:
            down, across = self._random_size(height, width, first, second)
        elif self.pads:  # in whole pixels, as `Resizing` pads
            down += max(width * self.height // self.width - height, 0) // 2 * 2
            across += max(height * self.width // self.height - width, 0) // 2 * 2
        elif self.kind == "center":
            zoom = min(height / self.height, width / self.width)
            down, across = zoom * self.height, zoom * self.width
        return Window(
            Axis(top * (height - down), down / self.height, self.height),
            Axis(left * (width - across), across / self.width, self.width),
        )

    def _random_size(self, height: int, width: int, for_area: float, for_ratio: float) -> Range:
        """The law of `RandomResizedCrop.matrix`, in which both draws are held to what fits."""
        narrowest, widest = self.ratio
        largest = min(width * width / narrowest, height * height * widest)
        low, high = (min(share * height * width, largest) for share in self.scale)
        area = low + for_area * (high - low)
        low, high = max(area / (height * height), narrowest), min(width * width / area, widest)
        across = math.sqrt(area * low * (high / low) ** for_ratio)
        return area / across, across


def _checked_size(value: Any) -> tuple[int, int]:
    both = (value, value) if arguments.is_number(value) else value
    if not arguments.is_pair(both):
        arguments.refuse("image_size", "an integer, or `(height, width)`", value)
    height, width = (
        arguments.size("image_size", side, _LONGEST_SIDE, "a batch has to fit in memory")
        for side in both
    )
    return height, width
