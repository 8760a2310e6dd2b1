"""The RandomTranslation layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomTranslation(GeometricLayer):
    """Shifts each image.

    Args:
        height_factor: The range of the shift as a share of the height, within -1 to 1. Positive is
            down. One number is the range from its negative to it.
        width_factor: Likewise for the width. Positive is right.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([1.0, 2.0, 3.0, 4.0], (1, 4, 1))
        >>> layer = kgs.layers.RandomTranslation(0, (0.25, 0.25), fill_mode="constant")
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 1, 2, 3]
    """

    def __init__(
        self,
        height_factor: float | Range,
        width_factor: float | Range,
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
        self.height_factor = arguments.range_about_zero("height_factor", height_factor)
        self.width_factor = arguments.range_about_zero("width_factor", width_factor)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        down, right = draws.uniform(*self.height_factor), draws.uniform(*self.width_factor)
        return Homography.affine(shift=(-right * width, -down * height))
