"""The RandomSharpness layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import color
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomSharpness(PixelLayer):
    """Smooths or sharpens each image.

    Args:
        factor: The range of the amount: 0 is smoothed, 0.5 unchanged and 1 sharpened. One number is
            the range from 0 to it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([100.0, 100.0, 200.0, 200.0], (1, 4, 1))
        >>> layer = kgs.layers.RandomSharpness((1, 1))  # the edge grows steeper
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [100, 77, 223, 200]
    """

    def __init__(
        self,
        factor: float | Range,
        value_range: Range | None = None,
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        self.factor = arguments.range_from_zero("factor", factor)
        self.set_value_range(value_range)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        return color.adjust_sharpness(images, draws.uniform(*self.factor), self.value_range)
