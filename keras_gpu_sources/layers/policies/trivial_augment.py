"""The TrivialAugment layer."""

import functools
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.policies import operations
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import clips, color, distributions, ranges, tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Tensor

# The paper's "wide" space, at full strength.
_SHEAR = _ENHANCEMENT = 0.99
_PIXELS = 32
_TURNS = 135 / 360
_LOST_BITS = 6

_MAX_BINS = 2**16


@register
class TrivialAugment(GeometricLayer):
    """Applies one of fourteen operations to each image, at a random strength. It needs no tuning.

    This is the "wide" space of Müller and Hutter (2021): shear by up to 0.99 or a shift by up to 32
    pixels along either axis; rotation by up to 135 degrees; brightness, colour (of RGB images),
    contrast or sharpness times 0.01 to 1.99; posterization to as few as 2 bits; solarization;
    auto-contrast; equalization; or nothing. Targets follow the shears, shifts and rotation.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). The changes of
            colour keep values within it that arrive so.
        num_magnitude_bins: How many evenly spaced strengths there are, from none to full.
        interpolation: "bilinear" or "nearest". Masks always take the nearest pixel.
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample picks an operation at all.
        fill_mode: "constant", "reflect", "mirror", "nearest" or "wrap".
        fill_value: What lies outside the image when `fill_mode="constant"`. Masks get the keyword
            `mask_fill_value`, 0 by default.

    Examples:
        >>> images = np.tile(np.reshape([40.0, 80.0, 120.0, 160.0], (1, 1, 4, 1)), (3, 1, 1, 1))
        >>> layer = kgs.layers.TrivialAugment(seed=2)
        >>> augmented = keras.ops.convert_to_numpy(layer(images))  # stretched, moved out, darkened
        >>> print(augmented[:, 0, :, 0].round().astype(int))
        [[  0  85 170 255]
         [  0   0   0   0]
         [ 14  27  41  54]]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        num_magnitude_bins: int = 31,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            interpolation=interpolation,
            seed=seed,
            data_format=data_format,
            p=p,
            fill_mode=fill_mode,
            fill_value=fill_value,
            **kwargs,
        )
        self.set_value_range(value_range)
        self.num_magnitude_bins = arguments.integer(
            "num_magnitude_bins", num_magnitude_bins, 2, _MAX_BINS
        )

    def update_bundle(self, bundle: Bundle) -> None:
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        bins = self.num_magnitude_bins
        strength = distributions.whole(draws, bins) / (bins - 1)
        signed = distributions.sign(draws) * strength
        warps = self._warps(bundle, signed)
        color_ops = self._color_ops(strength, signed, bundle.frames)
        picked = distributions.whole(draws, len(warps) + len(color_ops) + 1)
        if changed is not None:
            picked = tensors.fill_where(~changed, -1.0, picked)
        colored = operations.pick_color_ops(bundle.images, picked - len(warps), color_ops)
        operations.apply_picked(self, bundle, picked, warps, colored)

    def _warps(self, bundle: Bundle, signed: Tensor) -> list[Homography]:
        pixels = ops.round(_PIXELS * signed)
        return [
            Homography.affine(xy=_SHEAR * signed),
            Homography.affine(yx=_SHEAR * signed),
            Homography.affine(shift=(pixels, 0.0)),
            Homography.affine(shift=(0.0, pixels)),
            Homography.rotation(_TURNS * signed, *map(tensors.as_float, bundle.size)),
        ]

    def _color_ops(self, strength: Tensor, signed: Tensor, frames: Scalar) -> list[Callable]:
        more = _ENHANCEMENT * signed
        # The margin keeps a threshold on a whole level from being rounded above it.
        threshold = 1 - strength - 1e-6
        color_ops: list[Callable] = [
            functools.partial(_scale_from, base=lambda _: self.value_range[0], more=more),
            functools.partial(operations.desaturate_rgb, amount=-more),
            functools.partial(_scale_from, base=lambda x: _mean_grey(x, frames), more=more),
            functools.partial(color.adjust_sharpness, amount=(1 + more) / 2),
            functools.partial(color.posterize, bits=8 - ops.floor(_LOST_BITS * strength + 0.501)),
            functools.partial(color.solarize, addition=0.0, threshold=threshold),
            *operations.histogram_ops(frames),
        ]
        return [functools.partial(op, value_range=self.value_range) for op in color_ops]


def _scale_from(images: Tensor, base: Callable, more: Tensor, value_range: Range) -> Tensor:
    """Move each value further from `base`, by `more` times its distance."""
    moved = images + (images - base(images)) * tensors.per_sample(more, images)
    return ranges.clip(moved, images, value_range)


def _mean_grey(images: Tensor, frames: Scalar) -> Tensor:
    mean = clips.mean(images, frames)
    return color.luma(mean) if images.shape[-1] == 3 else ops.mean(mean, axis=3, keepdims=True)
