"""The Solarization layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class Solarization(ColorLayer):
    """Brightens each image, then inverts the pixels at or above a threshold.

    Args:
        addition_factor: The range of what is added, as a share of `value_range`. One number is the
            range from 0 to it.
        threshold_factor: The range of the threshold, as a share of `value_range`. One number is the
            range from 0 to it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([0.0, 100.0, 155.0, 255.0], (1, 4, 1))
        >>> layer = kgs.layers.Solarization(threshold_factor=(0.5, 0.5))
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 100, 100, 0]
    """

    def __init__(
        self,
        addition_factor: float | Range = 0.0,
        threshold_factor: float | Range = 0.0,
        value_range: Range | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, **kwargs)
        self.addition_factor = arguments.range_from_zero("addition_factor", addition_factor)
        self.threshold_factor = arguments.range_from_zero("threshold_factor", threshold_factor)
        self.set_value_range(value_range)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        addition = draws.uniform(*self.addition_factor)
        threshold = draws.uniform(*self.threshold_factor)
        return [Adjustment(codes.SOLARIZE, self.value_range, addition, threshold)]
