"""The RandomGamma layer."""

import math
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import color
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor

_MAX_GAMMA = 100


@register
class RandomGamma(PixelLayer):
    """Raises each image, as shares of `value_range`, to a random power. Above 1 darkens.

    Args:
        gamma: The range of the power, drawn on a log scale. One number is the range between its
            inverse and it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values outside it
            stay as they are.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([0.0, 10.0, 50.0, 100.0], (1, 4, 1))
        >>> layer = kgs.layers.RandomGamma((2, 2), value_range=(0, 100))
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 1, 25, 100]
    """

    def __init__(
        self,
        gamma: float | Range,
        value_range: Range | None = None,
        *,
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)
        first, second = arguments.pair("gamma", gamma, 1 / _MAX_GAMMA, _MAX_GAMMA)
        first = 1 / first if arguments.is_number(gamma) else first
        self.gamma = (min(first, second), max(first, second))
        self.set_value_range(value_range)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        gamma = ops.exp(draws.uniform(*map(math.log, self.gamma)))
        return color.adjust_gamma(images, gamma, self.value_range)
