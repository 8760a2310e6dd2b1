"""Which part of a file's image becomes the output."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers import RandomResizedCrop

DRAWS = 5  # for each image
_LONGEST_SIDE = 16384  # the kernel numbers an image's bytes with 32 bits


class Axis(NamedTuple):
    """Along one axis of the stored image, edge `i` of the output lies at `start + i * step`."""

    start: float
    step: float  # negative where the file is mirrored
    size: int  # of the output, in pixels

    def reduced(self, factor: int) -> "Axis":
        return Axis(self.start / factor, self.step / factor, self.size)

    def mirrored(self, length: int) -> "Axis":
        return Axis(length - self.start, -self.step, self.size)


class Window(NamedTuple):
    y: Axis
    x: Axis
    is_transposed: bool  # whether the stored image's rows are the output's columns


@dataclasses.dataclass(frozen=True)
class Cropping:
    """`image_size` and `crop`, as plain numbers: worker threads never call the layer."""

    height: int
    width: int
    is_nearest: bool
    keeps_shape: bool
    p: float = 0.0  # the chance of a random window
    scale: Range = (1.0, 1.0)
    ratio: Range = (1.0, 1.0)
    seed: int | None = None

    @classmethod
    def of(cls, image_size: Any, crop: Any, interpolation: Any, is_validation: bool) -> "Cropping":
        size = _checked_size(image_size)
        is_nearest = arguments.interpolation(interpolation) == "nearest"
        if crop is None or (isinstance(crop, str) and crop == "center"):
            return cls(*size, is_nearest, keeps_shape=crop is not None)
        # A subclass that draws in its own way would be ignored.
        if getattr(type(crop), "matrix", None) is not RandomResizedCrop.matrix:
            arguments.refuse("crop", 'None, "center" or a `kgs.layers.RandomResizedCrop`', crop)
        if (crop.height, crop.width) != size:
            raise ValueError(
                f"`crop` makes images of {(crop.height, crop.width)}, so `image_size` must be the "
                f"same. Received: image_size={image_size}"
            )
        is_nearest = is_nearest or crop.interpolation == "nearest"
        p, seed = 0.0 if is_validation else crop.p, crop.seed and crop.seed % 2**64
        return cls(*size, is_nearest, True, p, tuple(crop.scale), tuple(crop.ratio), seed)

    def window(self, height: int, width: int, orientation: int, draws: Sequence[float]) -> Window:
        """For an image stored at this size, with this EXIF orientation. `draws` are in [0, 1)."""
        is_transposed = orientation >= 5
        y, x = self._upright(*((width, height) if is_transposed else (height, width)), draws)
        if is_transposed:
            y, x = x, y
        y = y.mirrored(height) if orientation in (3, 4, 6, 7) else y
        x = x.mirrored(width) if orientation in (2, 3, 7, 8) else x
        return Window(y, x, is_transposed)

    def _upright(self, height: int, width: int, draws: Sequence[float]) -> tuple[Axis, Axis]:
        chance, for_area, for_ratio, left, top = draws
        down, across = float(height), float(width)
        if chance < self.p:
            down, across = self._random_size(height, width, for_area, for_ratio)
        elif self.keeps_shape:
            zoom, left, top = min(height / self.height, width / self.width), 0.5, 0.5
            down, across = zoom * self.height, zoom * self.width
        return (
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
