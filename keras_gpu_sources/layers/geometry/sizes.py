"""What the layers with a fixed output size share."""

import functools
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import ImageLayer
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor


class FixedSizeLayer(ImageLayer):
    """A layer that draws nothing, and gives images of one size in training and at inference."""

    moves_pixels = fixes_size = True

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = checked(height, width)

    def size_after(self, size: Size) -> Size:
        return self.height, self.width


def checked(height: Any, width: Any) -> tuple[int, int]:
    height = arguments.integer("height", height, 1, arguments.MAX_CROP_SIDE)
    width = arguments.integer("width", width, 1, arguments.MAX_CROP_SIDE)
    if height * width > arguments.MAX_CROP_PIXELS:
        raise ValueError(
            f"`height * width` must be at most {arguments.MAX_CROP_PIXELS}. "
            f"Received: height={height}, width={width}"
        )
    return height, width


def draw_window(draws: Draws, crop: Any, size: Size) -> Homography:
    """Any window of the size that `crop` gives. The sides of `size` are floats, here and below."""
    zoom, spares = _window(crop, size)
    shift = [distributions.whole(draws, spare + 1) for spare in spares]
    return Homography.upright([zoom] * len(size), shift)


def center_of(crop: Any, size: Size) -> Homography:
    zoom, spares = _window(crop, size)
    return Homography.upright([zoom] * len(size), [tensors.floor(spare / 2) for spare in spares])


def window_around(crop: Any, size: Size, pixel: list[Tensor]) -> Homography:
    """The window whose centre is nearest to the pixel with these indices."""
    zoom, spares = _window(crop, size)
    starts = [
        tensors.minimum(tensors.maximum(tensors.floor(at + 0.5 - zoom * side / 2), 0.0), spare)
        for at, side, spare in zip(pixel[::-1], crop.size_after(size)[::-1], spares, strict=True)
    ]
    return Homography.upright([zoom] * len(size), starts)


def is_known_to_fit(crop: Any, size: Size) -> bool:
    pairs = zip(size, crop.size_after(size), strict=True)
    return all(tensors.is_known(side) and side >= wanted for side, wanted in pairs)


def _window(crop: Any, size: Size) -> tuple[Scalar, list[Scalar]]:
    """Input pixels for each output pixel of `crop`, and the whole ones left over in x, y and z."""
    pairs = list(zip(size, crop.size_after(size), strict=True))
    zoom = functools.reduce(tensors.minimum, [*(side / wanted for side, wanted in pairs), 1.0])
    # The margin keeps a side that the window fills exactly from rounding to -1.
    return zoom, [tensors.floor(side - zoom * wanted + 1e-2) for side, wanted in pairs[::-1]]
