"""The RandomColorJitter layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.ops import color, distributions
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


@register
class RandomColorJitter(PixelLayer):
    """Changes brightness, contrast, saturation and hue, in that order.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        brightness_factor: As for `RandomBrightness`. None skips the step.
        contrast_factor: As for `RandomContrast`. None skips the step.
        saturation_factor: As for `RandomSaturation`. None skips the step.
        hue_factor: As for `RandomHue`. None skips the step.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.

    Examples:
        >>> orange = np.reshape([200.0, 150.0, 100.0], (1, 1, 3))
        >>> layer = kgs.layers.RandomColorJitter(brightness_factor=(0.2, 0.2), hue_factor=(1, 1))
        >>> [round(float(value)) for value in layer(orange)[0, 0]]  # 51 brighter, and now blue
        [151, 201, 251]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        brightness_factor: float | Range | None = None,
        contrast_factor: float | Range | None = None,
        saturation_factor: float | Range | None = None,
        hue_factor: float | Range | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.set_value_range(value_range)
        self.brightness_factor = _optional(
            arguments.range_about_zero, "brightness_factor", brightness_factor
        )
        self.contrast_factor = _optional(
            arguments.pair, "contrast_factor", contrast_factor, 0.0, 1.0
        )
        self.saturation_factor = _optional(
            arguments.range_from_zero, "saturation_factor", saturation_factor
        )
        self.hue_factor = _optional(arguments.range_from_zero, "hue_factor", hue_factor)
        self.needs_rgb = bool(self.saturation_factor or self.hue_factor)

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        if self.brightness_factor:
            amount = draws.uniform(*self.brightness_factor)
            images = color.adjust_brightness(images, amount, self.value_range)
        if self.contrast_factor:
            gain = draws.uniform(1 - self.contrast_factor[0], 1 + self.contrast_factor[1])
            images = color.adjust_contrast(images, gain, self.value_range, draws.frames)
        saturation = draws.uniform(*self.saturation_factor) if self.saturation_factor else None
        if self.hue_factor:
            turns = distributions.sign(draws) * draws.uniform(*self.hue_factor) / 2
            return color.adjust_hue(images, turns, self.value_range, saturation)
        if saturation is not None:
            return color.adjust_saturation(images, saturation, self.value_range)
        return images


def _optional(check: Any, name: str, value: Any, *bounds: float) -> Range | None:
    return None if value is None else check(name, value, *bounds)
