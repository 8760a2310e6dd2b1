"""The RandomInvert layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomInvert(ColorLayer):
    """Turns some images into their negatives.

    Args:
        factor: The range from which each sample's chance of a change is drawn, within 0 to 1. One
            number is the range from 0 to it, so the default changes half of the samples and `(1,
            1)` all.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([0.0, 55.0, 255.0], (1, 3, 1))
        >>> layer = kgs.layers.RandomInvert((1, 1))
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [255, 200, 0]
    """

    factor_is_chance = True

    def __init__(
        self,
        factor: float | Range = 1.0,
        value_range: Range | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.factor = arguments.range_from_zero("factor", factor)
        self.set_value_range(value_range)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        return [Adjustment(codes.INVERT, self.value_range)]
