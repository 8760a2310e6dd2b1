"""The AutoContrast layer."""

import functools
from typing import Any

from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import ImageLayer, register
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import clips, color


@register
class AutoContrast(ImageLayer):
    """Stretches each channel of each sample over `value_range`, in training and at inference.

    A channel of one value stays as it is. NaN is passed over, and stays NaN.

    Args:
        value_range: The `(low, high)` that the darkest and the brightest value become, by default
            (0, 255).
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> image = np.reshape([10.0, 20.0, 60.0], (1, 3, 1))
        >>> [round(float(value)) for value in kgs.layers.AutoContrast()(image)[0, :, 0]]
        [0, 51, 255]
    """

    def __init__(
        self, value_range: Range | None = None, *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.set_value_range(value_range)

    def update_bundle(self, bundle: Bundle) -> None:
        stretch = functools.partial(color.auto_contrast, value_range=self.value_range)
        bundle.images = clips.as_one_image(stretch, bundle.pixels, bundle.frames)
