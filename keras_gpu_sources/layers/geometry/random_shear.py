"""The RandomShear layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomShear(GeometricLayer):
    """Shears each image in either direction, about its top left pixel as Keras does.

    Args:
        x_factor: The range of the sideways shift for each row, within 0 to 1. One number is the
            range from 0 to it.
        y_factor: Likewise for the shift down for each column.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.arange(1, 10).reshape(3, 3, 1)
        >>> layer = kgs.layers.RandomShear(x_factor=(1, 1), fill_mode="constant", seed=0)
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[1 2 3]
         [0 4 5]
         [0 0 7]]
    """

    def __init__(
        self,
        x_factor: float | Range = 0.0,
        y_factor: float | Range = 0.0,
        interpolation: str = "bilinear",
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation,
            fill_mode=fill_mode,
            fill_value=fill_value,
            data_format=data_format,
            seed=seed,
            p=p,
            **kwargs,
        )
        # Kept as given, because one number also lets the two axes differ in direction.
        self.x_factor = _checked("x_factor", x_factor)
        self.y_factor = _checked("y_factor", y_factor)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        sign = distributions.sign(draws)
        x, y = (
            sign * draws.uniform(*arguments.range_about_zero("factor", factor)) if factor else 0.0
            for factor in (self.x_factor, self.y_factor)
        )
        return Homography.affine(xy=x, yx=y, pivot=(0.5, 0.5))


def _checked(name: str, value: Any) -> float | Range:
    limits = arguments.range_from_zero(name, value)
    return limits[1] if arguments.is_number(value) else limits
