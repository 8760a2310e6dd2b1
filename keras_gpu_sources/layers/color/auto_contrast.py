"""The AutoContrast layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.base import ImageLayer, register
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.ops import histograms


@register
class AutoContrast(ImageLayer):
    """Stretches each channel of each image over `value_range`, in training and at inference.

    A channel of one value stays as it is. NaN is passed over, and stays NaN.

    Args:
        value_range: The `(low, high)` that the darkest and the brightest value become.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([10.0, 20.0, 60.0], (1, 3, 1))
        >>> [round(float(value)) for value in kgs.layers.AutoContrast()(image)[0, :, 0]]
        [0, 51, 255]
    """

    clips_to_value_range = True

    def __init__(
        self, value_range: Range = (0, 255), *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.value_range = arguments.value_range(value_range)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        self.warn_if_clipped(bundle.given_dtype)
        bundle.images = histograms.auto_contrast(bundle.images, value_range=tuple(self.value_range))
