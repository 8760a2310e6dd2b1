"""The RandomPosterization layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomPosterization(ColorLayer):
    """Keeps only the highest bits of each 8-bit level.

    Args:
        factor: How many bits to keep, from 1 to 8, or a range that includes both its ends.
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([10.0, 70.0, 120.0, 130.0, 255.0], (1, 5, 1))
        >>> layer = kgs.layers.RandomPosterization(2)  # leaves four levels
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 64, 64, 128, 192]
    """

    def __init__(
        self,
        factor: int | tuple[int, int],
        value_range: Range | None = None,
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        fewest, most = sorted(arguments.pair("factor", factor, 1, 8))
        self.factor = (arguments.integer("factor", fewest), arguments.integer("factor", most))
        self.set_value_range(value_range)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        fewest, most = self.factor
        bits = fewest + distributions.whole(draws, most - fewest + 1)
        return [Adjustment(codes.POSTERIZE, self.value_range, bits)]
