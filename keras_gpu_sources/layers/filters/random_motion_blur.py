"""The RandomMotionBlur layer."""

import math
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import filters, warping
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor

_MAX_LENGTH = 64


@register
class RandomMotionBlur(PixelLayer):
    """Smears each image along a straight line, as a moving camera would.

    The line is centred on each pixel, so the targets stay. The result is the mean of evenly spaced
    shifts along it, one more than the longest line has pixels, and each costs a resample.

    Args:
        length: The range of the line's length in pixels, up to 64. One number is the range from 0
            to it.
        angle: The range of its direction in whole turns, anticlockwise from the horizontal. One
            number is the range from its negative to it, so the default is any direction.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([0.0, 0.0, 90.0, 0.0, 0.0], (1, 5, 1))
        >>> layer = kgs.layers.RandomMotionBlur((2, 2), angle=0)
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 30, 30, 30, 0]
    """

    def __init__(
        self,
        length: float | Range,
        *,
        angle: float | Range = 0.25,
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)
        self.length = arguments.range_from_zero("length", length, _MAX_LENGTH)
        self.angle = arguments.range_about_zero("angle", angle)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        length, angle = draws.uniform(*self.length), 2 * math.pi * draws.uniform(*self.angle)
        line = (length * ops.cos(angle), -length * ops.sin(angle))
        fill = filters.fill_options(self.fill_mode, self.fill_value)
        return warping.mean_along(images, line, math.ceil(self.length[1]) + 1, **fill)
