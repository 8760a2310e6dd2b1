"""The RandomFlip layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.base import register
from keras_gpu_sources.layers.geometry.base import InsideLayer
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar

_MODES = ("horizontal", "vertical", "horizontal_and_vertical")


@register
class RandomFlip(InsideLayer):
    """Flips each image with a chance of one half, for each axis on its own.

    Args:
        mode: "horizontal" (left to right), "vertical" or "horizontal_and_vertical".
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that the coins are tossed for a sample at all.

    Example:
        >>> layer = kgs.layers.RandomFlip("horizontal")
        >>> tuple(layer(np.zeros((4, 8, 8, 3))).shape)
        (4, 8, 8, 3)
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.mode = arguments.choice("mode", mode, _MODES)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        return Homography.affine(
            xx=distributions.sign(draws) if "horizontal" in self.mode else 1.0,
            yy=distributions.sign(draws) if "vertical" in self.mode else 1.0,
            pivot=(width / 2, height / 2),
        )

    def moves_whole_pixels(self, height: Scalar, width: Scalar) -> bool:
        return True
