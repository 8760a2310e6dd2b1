"""The RandomRotation layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomRotation(GeometricLayer):
    """Turns each image about its centre.

    Args:
        factor: The range of the angle in whole turns, within -1 to 1. Positive is anticlockwise.
            One number is the range from its negative to it.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.arange(1, 10).reshape(3, 3, 1)
        >>> layer = kgs.layers.RandomRotation((0.25, 0.25))  # a quarter turn
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[3 6 9]
         [2 5 8]
         [1 4 7]]
    """

    def __init__(
        self,
        factor: float | Range,
        fill_mode: str | None = None,
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode=fill_mode,
            interpolation=interpolation,
            seed=seed,
            fill_value=fill_value,
            data_format=data_format,
            p=p,
            **kwargs,
        )
        self.factor = arguments.range_about_zero("factor", factor)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        return Homography.rotation(draws.uniform(*self.factor), height, width)
