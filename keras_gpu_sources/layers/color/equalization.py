"""The Equalization layer."""

import functools
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import clips, histograms


@register
class Equalization(ImageLayer):
    """Flattens the histogram of each channel of each sample, in training and at inference.

    With 256 bins this is OpenCV's `equalizeHist`. A channel of one value stays as it is. NaN and
    values outside `value_range` are not counted, and stay as they are.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). The result has 256
            levels within it.
        bins: The number of bins in the histogram, from 2 to 65,536.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([10.0, 11.0, 12.0, 200.0], (1, 4, 1))
        >>> [round(float(value)) for value in kgs.layers.Equalization()(image)[0, :, 0]]
        [0, 85, 170, 255]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        bins: int = 256,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.set_value_range(value_range)
        self.bins = arguments.integer("bins", bins, 2, histograms.MAX_BINS)

    def update_bundle(self, bundle: Bundle) -> None:
        equalize = functools.partial(
            histograms.equalize, value_range=tuple(self.value_range), bins=self.bins
        )
        bundle.images = clips.as_one_image(equalize, bundle.images, bundle.frames)
