"""The Equalization layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.base import ImageLayer, register
from keras_gpu_sources.layers.bundle import Bundle
from keras_gpu_sources.ops import histograms


@register
class Equalization(ImageLayer):
    """Flattens the histogram of each channel of each image, in training and at inference.

    With 256 bins this is OpenCV's `equalizeHist`. A channel of one value stays as it is. NaN is
    not counted, and stays NaN.

    Args:
        value_range: The `(low, high)` of the pixel values. The result has 256 levels within it.
        bins: The number of bins in the histogram, from 2 to 65,536.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([10.0, 11.0, 12.0, 200.0], (1, 4, 1))
        >>> [round(float(value)) for value in kgs.layers.Equalization()(image)[0, :, 0]]
        [0, 85, 170, 255]
    """

    clips_to_value_range = True

    def __init__(
        self,
        value_range: Range = (0, 255),
        bins: int = 256,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.value_range = arguments.value_range(value_range)
        self.bins = arguments.integer("bins", bins, 2, histograms.MAX_BINS)

    def update_bundle(self, bundle: Bundle, training: bool) -> None:
        self.warn_if_clipped(bundle.given_dtype)
        bundle.images = histograms.equalize(
            bundle.images, value_range=tuple(self.value_range), bins=self.bins
        )
