"""The GaussianBlur layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import filters


@register
class GaussianBlur(ImageLayer):
    """Blurs every image alike, in training and at inference.

    With the defaults this is `scipy.ndimage.gaussian_filter` over height and width.

    Args:
        sigma: In pixels: a number or a `(height, width)` pair. 0 leaves an axis as it is.
        kernel_size: An odd number of taps, or a `(height, width)` pair. By default the kernel
            reaches four sigmas.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([0.0, 0.0, 100.0, 0.0, 0.0], (1, 5, 1))
        >>> layer = kgs.layers.GaussianBlur(sigma=1.0)
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [6, 24, 40, 24, 6]
    """

    def __init__(
        self,
        sigma: float | Range,
        kernel_size: int | tuple[int, int] | None = None,
        fill_mode: str | None = None,
        *,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.sigma = arguments.pair("sigma", sigma, 0.0)
        self.kernel_size = None if kernel_size is None else arguments.kernel_size(kernel_size)
        if kernel_size is None:
            arguments.check_reach(self.sigma)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)

    def update_bundle(self, bundle: Bundle) -> None:
        bundle.images = filters.gaussian_blur(
            bundle.images,
            tuple(self.sigma),
            self.kernel_size,
            self.fill_mode,
            fill_value=self.fill_value,
            data_format="channels_last",
        )
