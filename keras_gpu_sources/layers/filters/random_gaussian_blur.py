"""The RandomGaussianBlur layer."""

import math
from collections.abc import Mapping
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import filters
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomGaussianBlur(PixelLayer):
    """Blurs each image by a sigma of its own, the same for both axes.

    Args:
        factor: The range from which each sample's chance of a change is drawn, within 0 to 1. One
            number is the range from 0 to it, so the default changes half of the samples and `(1,
            1)` all.
        kernel_size: An odd number of taps, or a `(height, width)` pair. By default 3 up to a
            sigma of 1, and beyond that enough to reach four of the largest sigmas.
        sigma: The range of sigma, in pixels. One number is the range from 0 to it.
        value_range: Accepted for Keras's sake. A blur never clips.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.

    Examples:
        >>> image = np.reshape([0.0, 0.0, 100.0, 0.0, 0.0], (1, 5, 1))
        >>> layer = kgs.layers.RandomGaussianBlur((1, 1), kernel_size=5, sigma=(0.5, 0.5))
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 11, 79, 11, 0]
    """

    factor_is_chance = True
    saved_defaults: Mapping[str, Any] = {"fill_mode": "reflect", "kernel_size": (3, 3)}

    def __init__(
        self,
        factor: float | Range = 1.0,
        kernel_size: int | tuple[int, int] | None = None,
        sigma: float | Range = 1.0,
        value_range: Range = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        *,
        p: float = 1.0,
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, seed=seed, p=p, **kwargs)
        self.factor = arguments.range_from_zero("factor", factor)
        self.kernel_size = None if kernel_size is None else arguments.kernel_size(kernel_size)
        self.sigma = arguments.range_from_zero("sigma", sigma, math.inf)
        self.value_range = arguments.value_range(value_range)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)
        if kernel_size is None:
            arguments.check_reach(self.sigma)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        return self._blur(images, draws, None)

    def update_bundle(self, bundle: Bundle) -> None:
        if type(self).transform is not RandomGaussianBlur.transform:
            return super().update_bundle(bundle)
        bundle.images = self._blur(bundle.pixels, *self.start_draws(bundle.samples, bundle.frames))

    def _blur(self, images: Tensor, draws: Draws, chosen: Tensor | None) -> Tensor:
        sigma, largest = draws.uniform(*self.sigma), self.sigma[1]
        sizes = self.kernel_size or (3 if largest <= 1 else filters.kernel_size_for(largest),) * 2
        by_size = {size: filters.gaussian_taps(sigma, size) for size in set(sizes)}
        taps = [by_size[size] for size in sizes]
        fill = filters.fill_options(self.fill_mode, self.fill_value)
        return filters.correlate_separable(images, *taps, **fill, chosen=chosen, is_random=True)
