"""The RandomGaussianBlur3D layer."""

import functools
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import distributions, filters
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomGaussianBlur3D(PixelLayer):
    """Blurs each volume by a sigma of its own, as `scipy.ndimage.gaussian_filter` would.

    Args:
        sigma: The range of sigma, in voxels. One number is the range from 0 to it. For thick slices
            give three, for the depth, the height and the width: a sample lies at the same place in
            all three ranges. The cost grows with the largest sigma.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the volume when `fill_mode="constant"`.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> slices = np.reshape([0, 0, 100, 0, 0], (1, 5, 1, 1, 1))
        >>> blurred = kgs.layers.RandomGaussianBlur3D((0.5, 0.5))(slices)
        >>> keras.ops.convert_to_numpy(blurred).ravel().round().tolist()
        [0.0, 11.0, 79.0, 11.0, 0.0]
    """

    spatial_axes = 3

    def __init__(
        self,
        sigma: float | Sequence,
        *,
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        from_zero = functools.partial(arguments.range_from_zero, high=arguments.MAX_SIGMA)
        self.sigma = arguments.for_each_axis("sigma", sigma, from_zero)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        taps = [
            filters.gaussian_taps(sigma, filters.kernel_size_for(high), truncate=True)
            for sigma, (_, high) in zip(
                distributions.in_step(draws, self.sigma), self.sigma, strict=True
            )
        ]
        fill = filters.fill_options(self.fill_mode, self.fill_value)
        return filters.correlate_separable(images, *taps, **fill, is_random=True)
