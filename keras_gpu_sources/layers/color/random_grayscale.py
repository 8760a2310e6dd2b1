"""The RandomGrayscale layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomGrayscale(ColorLayer):
    """Turns some RGB images grey. They keep their three channels. One channel stays as it is.

    Args:
        factor: The chance that an image turns grey.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> red = np.reshape([200.0, 0.0, 0.0], (1, 1, 3))
        >>> layer = kgs.layers.RandomGrayscale(1.0)
        >>> [round(float(value)) for value in layer(red)[0, 0]]
        [60, 60, 60]
    """

    factor_is_chance = True
    needs_rgb = True

    def __init__(
        self,
        factor: float = 0.5,
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        self.factor = arguments.number("factor", factor, 0.0, 1.0)

    def check_image_shape(self, shape: tuple) -> None:
        if self.channels_in(shape) != 1:
            super().check_image_shape(shape)

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        return [Adjustment(codes.GRAYSCALE, (0, 255))]  # it needs no range
