"""The RandomSaturation layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomSaturation(ColorLayer):
    """Scales the HSV saturation of each RGB image.

    Args:
        factor: The range of the amount: 0 is grey, 0.5 unchanged and 1 fully saturated. One number
            is the range from 0 to it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> pink = np.reshape([200.0, 120.0, 120.0], (1, 1, 3))
        >>> layer = kgs.layers.RandomSaturation((0.2, 0.2))  # towards grey
        >>> [round(float(value)) for value in layer(pink)[0, 0]]
        [200, 180, 180]
    """

    needs_rgb = True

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

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        return [Adjustment(codes.SATURATION, self.value_range, draws.uniform(*self.factor))]
