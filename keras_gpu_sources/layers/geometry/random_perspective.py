"""The RandomPerspective layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomPerspective(GeometricLayer):
    """Moves all four corners of some images, as a change of viewpoint would.

    Args:
        factor: The range from which each sample's chance of a change is drawn, within 0 to 1. One
            number is the range from 0 to it, so the default changes half of the samples and `(1,
            1)` all.
        scale: From 0 to 1. Each corner moves by up to a quarter of this, as a share of the height
            and the width.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant".

    Examples:
        >>> image = np.full((6, 6, 1), 7)  # 0 shows where its corners have moved in
        >>> layer = kgs.layers.RandomPerspective((1, 1), interpolation="nearest", seed=0)
        >>> print(keras.ops.convert_to_numpy(layer(image))[..., 0].round().astype(int))
        [[7 7 7 7 7 0]
         [7 7 7 7 7 7]
         [7 7 7 7 7 7]
         [7 7 7 7 7 7]
         [0 7 7 7 7 7]
         [0 7 7 7 7 7]]
    """

    factor_is_chance = True

    def __init__(
        self,
        factor: float | Range = 1.0,
        scale: float = 1.0,
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        fill_mode: str = "constant",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation,
            fill_value=fill_value,
            seed=seed,
            data_format=data_format,
            p=p,
            fill_mode=fill_mode,
            **kwargs,
        )
        self.factor = arguments.range_from_zero("factor", factor)
        self.scale = arguments.number("scale", scale, 0.0, 1.0)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        # Beyond a quarter, the corners could stop being convex.
        reach = self.scale / 4
        xs = [(corner + draws.uniform(-reach, reach)) * width for corner in (0, 1, 1, 0)]
        ys = [(corner + draws.uniform(-reach, reach)) * height for corner in (0, 0, 1, 1)]
        to_unit_square = Homography.affine(xx=1 / width, yy=1 / height)
        return Homography.onto_quadrilateral(xs, ys).times(to_unit_square)
