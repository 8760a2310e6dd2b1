"""The RandomErasing layer."""

from typing import Any

import numpy as np
from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import rectangles
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomErasing(PixelLayer):
    """Covers a rectangle of some images. Targets stay, as for an object behind another.

    Args:
        factor: The range from which each sample's chance of a change is drawn, within 0 to 1. One
            number is the range from 0 to it, so the default changes half of the samples and `(1,
            1)` all.
        scale: The range of the rectangle's share of the area. Each side is the root of a draw of
            its own. One number is the range from 0 to it.
        fill_value: A number, one number for each channel, or None for normal noise whose deviation
            is the top of `value_range`.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). The fill is
            clipped to it.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.full((4, 4, 1), 7.0)
        >>> layer = kgs.layers.RandomErasing((1, 1), scale=(0.25, 0.25), fill_value=0, seed=0)
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[7 7 7 7]
         [7 7 7 7]
         [7 7 0 0]
         [7 7 0 0]]
    """

    factor_is_chance = True

    def __init__(
        self,
        factor: float | Range = 1.0,
        scale: float | Range = (0.02, 0.33),
        fill_value: Any = None,
        value_range: Range | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.factor = arguments.range_from_zero("factor", factor)
        self.scale = arguments.range_from_zero("scale", scale)
        self.fill_value = _checked_fill(fill_value, self.compute_dtype)
        self.set_value_range(value_range)

    def check_image_shape(self, shape: tuple) -> None:
        channels = self.channels_in(shape)
        if isinstance(self.fill_value, tuple) and channels not in (len(self.fill_value), None):
            arguments.refuse("fill_value", f"one number, or {channels} of them", self.fill_value)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        shares = (ops.sqrt(draws.uniform(*self.scale)), ops.sqrt(draws.uniform(*self.scale)))
        covered, _ = rectangles.draw_rectangle(draws, shares, ops.shape(images)[1:3])
        if self.fill_value is None:
            fill = draws.normal(shape=ops.shape(images)[1:]) * self.value_range[1]
        else:
            fill = native.constant(np.array(self.fill_value), images)
        return native.where(
            covered, native.cast(native.clip(fill, *self.value_range), images.dtype), images
        )


def _checked_fill(value: Any, dtype: str) -> float | tuple[float, ...] | None:
    if isinstance(value, tuple | list) and value:
        return tuple(arguments.fill_value("fill_value", channel, dtype) for channel in value)
    return None if value is None else arguments.fill_value("fill_value", value, dtype)
