"""The Filter2D layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import filters


@register
class Filter2D(ImageLayer):
    """Slides a fixed kernel over each channel, in training and at inference.

    This is `scipy.ndimage.correlate` on each channel.

    Args:
        kernel: `(height, width)`, as an array or nested lists. It is neither flipped nor
            normalised, and its centre is at `(height // 2, width // 2)`.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([0.0, 0.0, 10.0, 30.0, 30.0], (1, 5, 1))
        >>> layer = kgs.layers.Filter2D([[-1, 0, 1]])  # the right neighbour minus the left
        >>> [round(float(value)) for value in layer(image)[0, :, 0]]
        [0, 10, 30, 20, 0]
    """

    def __init__(
        self,
        kernel: Any,
        fill_mode: str | None = None,
        *,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.kernel = arguments.filter_kernel(kernel)
        self.fill_mode = arguments.fill_mode(fill_mode)
        self.fill_value = arguments.fill_value("fill_value", fill_value, self.compute_dtype)

    def update_bundle(self, bundle: Bundle) -> None:
        bundle.images = filters.filter2d(
            bundle.images,
            self.kernel,
            self.fill_mode,
            fill_value=self.fill_value,
            data_format="channels_last",
        )
