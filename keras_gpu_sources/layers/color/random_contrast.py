"""The RandomContrast layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomContrast(ColorLayer):
    """Scales each channel's distance from its mean.

    Args:
        factor: `(lower, upper)`, each from 0 to 1: the gain is drawn from `1 - lower` to `1 +
            upper`. One number stands for both.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> images = np.tile(np.reshape([80.0, 100.0, 120.0], (1, 1, 3, 1)), (2, 1, 1, 1))
        >>> layer = kgs.layers.RandomContrast(0.5, seed=0)  # a gain from 0.5 to 1.5 for each
        >>> keras.ops.convert_to_numpy(layer(images))[:, 0, :, 0].round().tolist()
        [[75.0, 100.0, 125.0], [81.0, 100.0, 119.0]]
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
        self.factor = arguments.pair("factor", factor, 0.0, 1.0)
        self.set_value_range(value_range)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        gain = draws.uniform(1 - self.factor[0], 1 + self.factor[1])
        return [Adjustment(codes.CONTRAST, self.value_range, gain)]
