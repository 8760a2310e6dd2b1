"""Changes of colour and tone. Each amount is one number, or one for each sample.

A value that lay in `value_range` stays in it, and no other is clipped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_gpu_sources.arguments import Range
from keras_gpu_sources.ops import clips, filters, histograms, ranges, tensors
from keras_gpu_sources.ops.cpu import calling, choice, codes
from keras_gpu_sources.ops.cpu.codes import LUMA
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor, per_sample

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13


class Adjustment(NamedTuple):
    """A call of one of the functions here, as plain data."""

    kind: int  # from `codes`
    value_range: Range
    first: Scalar = None
    second: Scalar = None


# The adjustments of each layer, and the samples that get them: None for all.
Run = Sequence[tuple[Sequence[Adjustment], Tensor | None]]


def adjust(images: Tensor, run: Run, frames: Scalar = None, is_random: bool = True) -> Tensor:
    """Make the adjustments in order. The images are floats, or uint8 that stands for floats."""
    channels = images.shape[-1]
    # The ranges are plain tuples here, and no longer what Keras tracks.
    run = [
        ([a._replace(value_range=(a.value_range[0], a.value_range[1])) for a in own], chosen)
        for own, chosen in run
        if channels != 1 or [a.kind for a in own] != [codes.GRAYSCALE]
    ]
    kinds = [adjustment.kind for own, _ in run for adjustment in own]
    if not kinds or (frames is not None and codes.CONTRAST in kinds):
        return _adjusted(images, run, frames)
    return choice.either(_adjusted_by_routine, _adjusted, images, run, is_random=is_random)


def _adjusted_by_routine(images: Tensor, run: Run) -> Tensor:
    """A `second` of 0.5 keeps the saturation."""
    steps = [(adjustment, chosen) for own, chosen in run for adjustment in own]
    args = []
    for (kind, value_range, first, second), chosen in steps:
        assert kind < codes.SATURATION or images.shape[-1] == 3
        args += [kind, calling.given(chosen, 1), *value_range]
        args += [calling.given(first, 0), calling.given(second, 0.5)]
    args = [calling.given(value) for value in args]
    return calling.run("cpu.color", ops.shape(images), images, len(steps), *args)


def _adjusted(images: Tensor, run: Run, frames: Scalar = None) -> Tensor:
    images = tensors.as_working(images)
    for own, chosen in run:
        result = images
        for adjustment in own:
            result = _apply(result, adjustment, frames)
        images = tensors.select(chosen, result, images)
    return images


def _apply(images: Tensor, adjustment: Adjustment, frames: Scalar) -> Tensor:
    kind, value_range, first, second = adjustment
    match kind:
        case codes.BRIGHTNESS:
            return adjust_brightness(images, first, value_range)
        case codes.CONTRAST:
            return adjust_contrast(images, first, value_range, frames)
        case codes.AUTO_CONTRAST:
            return histograms.auto_contrast(images, value_range=value_range)
        case codes.INVERT:
            return invert(images, value_range)
        case codes.POSTERIZE:
            return posterize(images, first, value_range)
        case codes.SOLARIZE:
            return solarize(images, first, second, value_range)
        case codes.SATURATION:
            return adjust_saturation(images, first, value_range)
        case codes.HUE:
            return adjust_hue(images, first, value_range, second)
        case codes.DESATURATE:
            return desaturate(images, first, value_range)
    return luma(images) + ops.zeros((3,), images.dtype)


def auto_contrast(images: Tensor, value_range: Range, is_random: bool = False) -> Tensor:
    run = [([Adjustment(codes.AUTO_CONTRAST, value_range)], None)]
    return adjust(images, run, is_random=is_random)


def adjust_brightness(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Add `amount` times the width of the range."""
    low, high = value_range
    return ranges.clip(images + per_sample(amount * (high - low), images), images, value_range)


def adjust_contrast(
    images: Tensor, gain: Scalar, value_range: Range, frames: Scalar = None
) -> Tensor:
    """Scale the distance from each channel's mean, which for a clip is that of all its `frames`."""
    mean, gain = clips.mean(images, frames), per_sample(gain, images)
    return ranges.clip(images * gain + mean * (1 - gain), images, value_range)


def adjust_gamma(images: Tensor, gamma: Tensor, value_range: Range) -> Tensor:
    """Raise the shares of the range to a power. Its ends, and what lies beyond, stay."""
    low, high = value_range
    between = (images > low) & (images < high)
    # At 0 a power below 1 has no finite slope, which would spoil every gradient.
    shares = tensors.fill_where(~between, 1.0, (images - low) * (1 / (high - low)))
    raised = low + (high - low) * shares ** per_sample(gamma, images)
    return native.where(between, native.minimum(raised, high), images)


def adjust_saturation(images: Tensor, amount: Tensor, value_range: Range) -> Tensor:
    """Scale HSV saturation: `amount` 0 removes it, 0.5 keeps it, and 1 makes it full."""
    channels = _rgb(images)
    value, chroma, black = _value_chroma_and_black(*channels, value_range)
    gain = _saturated(chroma, value - black, amount) / _nonzero(chroma)
    return ops.stack([native.maximum(value - (value - x) * gain, black) for x in channels], -1)


def adjust_hue(
    images: Tensor, turns: Tensor, value_range: Range, saturation: Tensor | None = None
) -> Tensor:
    """Turn the HSV hue. `saturation` does `adjust_saturation` in the same pass."""
    red, green, blue = _rgb(images)
    value, chroma, black = _value_chroma_and_black(red, green, blue, value_range)
    # Hue in sixths of a turn, with the primaries at 0, 2 and 4. The branches agree at ties, so
    # a compiler that rounds a channel differently in two places does no harm.
    towards = native.where(green >= blue, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = native.where((red >= green) & (red >= blue), green - blue, towards) / _nonzero(chroma)
    hue = hue + per_sample(6 * turns, hue)
    if saturation is not None:
        chroma = _saturated(chroma, value - black, saturation)

    def channel(primary: int) -> Tensor:
        away = hue - primary
        away = abs(away - 6 * ops.floor(away * (1 / 6) + 0.5))
        return native.maximum(value - chroma * native.clip(away - 1, 0.0, 1.0), black)

    return ops.stack([channel(0), channel(2), channel(4)], -1)


def luma(images: Tensor) -> Tensor:
    """The grey level, with one channel."""
    red, green, blue = _rgb(images)
    return (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue)[..., None]


def desaturate(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Blend towards the grey level."""
    result = images + (luma(images) - images) * per_sample(amount, images)
    return ranges.clip(result, images, value_range)


def adjust_sharpness(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Blend with a smoothed copy: `amount` 0 is that copy, 0.5 the image, and 1 sharper."""

    def portable(x: Tensor, amount: Scalar) -> Tensor:
        smooth = filters.correlate(x, native.constant(_SMOOTH, x), fill_mode="reflect")
        return native.lerp(x, smooth, per_sample(1 - 2 * amount, x))

    def by_routine(x: Tensor, amount: Scalar) -> Tensor:
        thirds = (native.constant(np.full((1, 3), 1 / 3), x),) * 2
        mean = filters.separable_by_routine(x, thirds, None, "reflect", 0.0)
        return native.lerp(x, mean, per_sample((1 - 2 * amount) * (9 / 13), x))

    result = choice.either(by_routine, portable, images, amount, dtypes=["float32"], is_random=True)
    return ranges.clip(result, images, value_range)


def invert(images: Tensor, value_range: Range) -> Tensor:
    return ranges.clip(sum(value_range) - images, images, value_range)


def solarize(images: Tensor, addition: Scalar, threshold: Scalar, value_range: Range) -> Tensor:
    """Brighten, then invert what reaches the threshold. Both are fractions of the range."""
    low, high = value_range
    images = adjust_brightness(images, addition, value_range)
    below = images < per_sample(low + threshold * (high - low), images)
    return native.where(below, images, (low + high) - images)


def posterize(images: Tensor, bits: Scalar, value_range: Range) -> Tensor:
    """Keep the highest `bits` of each 8-bit level."""

    def power_of_two(exponent: Scalar) -> Scalar:
        power = 2.0**exponent  # which may be off in the last digit
        return power if tensors.is_known(power) else per_sample(ops.round(power), images)

    low, high = value_range
    scaled = (low, high) != (0, 255)  # with no compiler, even a product with 1 is a pass
    levels = (images - low) * (255 / (high - low)) if scaled else images
    # The margin keeps k / 255 at level k, although it may have been rounded down.
    levels = ops.floor((levels + 1e-3) * (power_of_two(bits) * 2.0**-8)) * power_of_two(8 - bits)
    if not scaled:
        return levels
    return ranges.clip(low + levels * ((high - low) / 255), images, value_range)


def _rgb(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return images[..., 0], images[..., 1], images[..., 2]


def _value_chroma_and_black(red: Tensor, green: Tensor, blue: Tensor, value_range: Range) -> tuple:
    """Black is the least that a channel may become: the range's low end, or a darker channel."""
    value = ops.maximum(ops.maximum(red, green), blue)
    darkest = ops.minimum(ops.minimum(red, green), blue)
    return value, value - darkest, native.minimum(darkest, value_range[0])


def _saturated(chroma: Tensor, most: Tensor, amount: Tensor) -> Tensor:
    return ops.minimum(chroma * per_sample(amount / _nonzero(1 - amount), chroma), most)


def _nonzero(x: Tensor) -> Tensor:
    return native.maximum(x, 1e-12)
