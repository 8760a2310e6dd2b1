"""The RandomZoom layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar


@register
class RandomZoom(GeometricLayer):
    """Zooms each image about its centre.

    Args:
        height_factor: The range of the zoom, above -1 and up to 1. Positive zooms out: 0.2 shows
            1.2 times the height. One number is the range from its negative to it.
        width_factor: Likewise for the width, drawn on its own. None keeps the aspect ratio.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" with boxes, keypoints or a `fill_value` that is not 0.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> image = np.reshape([0.0, 20.0, 40.0, 60.0, 80.0], (1, 5, 1))
        >>> layer = kgs.layers.RandomZoom((-0.5, -0.5))  # shows the middle half
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [20, 30, 40, 50, 60]
    """

    def __init__(
        self,
        height_factor: float | Range,
        width_factor: float | Range | None = None,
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
        self.height_factor = arguments.zoom_range("height_factor", height_factor)
        self.width_factor = (
            None if width_factor is None else arguments.zoom_range("width_factor", width_factor)
        )

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        down = 1 + draws.uniform(*self.height_factor)
        across = 1 + draws.uniform(*self.width_factor) if self.width_factor else down
        return Homography.affine(xx=across, yy=down, pivot=(width / 2, height / 2))
