"""The RandomGaussianNoise layer."""

from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import ranges, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomGaussianNoise(PixelLayer):
    """Adds normal noise to every value, with a strength for each image, clip or volume.

    Args:
        sigma: The range of the standard deviation, as a share of `value_range` within 0 to 1. One
            number is the range from 0 to it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255).
        mean: The mean of the noise, as a share of `value_range` from -1 to 1.
        clip: Whether values that arrive within `value_range` are clipped to it.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> layer = kgs.layers.RandomGaussianNoise((0.04, 0.04), value_range=(0, 100), seed=0)
        >>> round(float(keras.ops.std(layer(np.full((64, 64, 3), 50.0)))))
        4
    """

    def __init__(
        self,
        sigma: float | Range = 0.1,
        value_range: Range | None = None,
        *,
        mean: float = 0.0,
        clip: bool = True,
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        self.sigma = arguments.range_from_zero("sigma", sigma)
        self.set_value_range(value_range)
        self.mean = arguments.number("mean", mean, -1.0, 1.0)
        self.clip = arguments.flag("clip", clip, ValueError)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        low, high = self.value_range
        sigma = tensors.per_sample(draws.uniform(*self.sigma), images)
        # One pattern for all slices would draw streaks through a volume.
        noise = draws.for_each_frame().normal(shape=ops.shape(images)[1:])
        noise = native.cast(noise, images.dtype)
        noisy = images + noise * (sigma * (high - low)) + self.mean * (high - low)
        return ranges.clip(noisy, images, self.value_range) if self.clip else noisy
