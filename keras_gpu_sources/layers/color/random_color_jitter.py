"""The RandomColorJitter layer."""

from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.color.base import ColorLayer
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.cpu import codes
from keras_gpu_sources.ops.draws import Draws


@register
class RandomColorJitter(ColorLayer):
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

    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        drawn: list[tuple] = []
        if self.brightness_factor:
            drawn.append((codes.BRIGHTNESS, draws.uniform(*self.brightness_factor)))
        if self.contrast_factor:
            low, high = self.contrast_factor
            drawn.append((codes.CONTRAST, draws.uniform(1 - low, 1 + high)))
        saturation = draws.uniform(*self.saturation_factor) if self.saturation_factor else None
        if self.hue_factor:
            turns = distributions.sign(draws) * draws.uniform(*self.hue_factor) / 2
            drawn.append((codes.HUE, turns, saturation))
        elif saturation is not None:
            drawn.append((codes.SATURATION, saturation))
        return [Adjustment(kind, self.value_range, *amounts) for kind, *amounts in drawn]


def _optional(check: Any, name: str, value: Any, *bounds: float) -> Range | None:
    return None if value is None else check(name, value, *bounds)
