"""The RandomPosterization layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import color, distributions
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomPosterization(PixelLayer):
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

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        fewest, most = self.factor
        return color.posterize(
            images, fewest + distributions.whole(draws, most - fewest + 1), self.value_range
        )
