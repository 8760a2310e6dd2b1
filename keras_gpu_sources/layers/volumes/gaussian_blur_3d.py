"""The GaussianBlur3D layer."""

import functools
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import filters


@register
class GaussianBlur3D(ImageLayer):
    """Blurs every volume alike, in training and at inference.

    This is `scipy.ndimage.gaussian_filter` over depth, height and width.

    Args:
        sigma: In voxels: a number, or `(depth, height, width)`. 0 leaves an axis as it is.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the volume when `fill_mode="constant"`.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> slices = np.reshape([0, 0, 100, 0, 0], (1, 5, 1, 1, 1))
        >>> blurred = kgs.layers.GaussianBlur3D(1.0)(slices)
        >>> keras.ops.convert_to_numpy(blurred).ravel().round().tolist()
        [6.0, 24.0, 40.0, 24.0, 6.0]
    """

    spatial_axes = 3

    def __init__(
        self,
        sigma: float | Sequence[float],
        *,
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        number = functools.partial(arguments.number, low=0.0, high=arguments.MAX_SIGMA)
        self.sigma = arguments.for_each_axis("sigma", sigma, number)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)

    def update_bundle(self, bundle: Bundle) -> None:
        bundle.images = filters.blur_alike(
            bundle.images, self.sigma, **filters.fill_options(self.fill_mode, self.fill_value)
        )
