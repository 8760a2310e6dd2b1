"""The RandomBrightness layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomBrightness(ColorLayer):
    """Adds a random amount to each image.

    Args:
        factor: The range of the amount, within -1 (black) to 1 (white). One number is the range
            from its negative to it.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([0.0, 100.0, 250.0], (1, 3, 1))
        >>> layer = kgs.layers.RandomBrightness((0.2, 0.2))  # adds a fifth of 255
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [51, 151, 255]
    """

    def __init__(
        self,
        factor: float | Range,
        value_range: Range | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, **kwargs)
        self.factor = arguments.range_about_zero("factor", factor)
        self.set_value_range(value_range)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        return [Adjustment(codes.BRIGHTNESS, self.value_range, draws.uniform(*self.factor))]
