"""Changes of colour and tone. Each amount is one number, or one for each sample."""

import math

import numpy as np
from keras import ops

from keras_gpu_sources.arguments import Range
from keras_gpu_sources.ops import filters, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor, per_sample

_LUMA = (0.2989, 0.5870, 0.1140)  # ITU-R BT.601, to the digits that Keras uses
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
_LEVELS = 256


def adjust_brightness(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Add `amount` times the width of the range."""
    low, high = value_range
    return native.clip(images + per_sample(amount * (high - low), images), low, high)


def adjust_contrast(images: Tensor, gain: Scalar, value_range: Range) -> Tensor:
    """Scale the distance from each channel's mean."""
    images = native.by_planes(images)
    # Down the columns first: those sums run along whole rows, which vectorises.
    mean = ops.mean(ops.mean(images, axis=1, keepdims=True), axis=2, keepdims=True)
    gain = per_sample(gain, images)
    return native.clip(images * gain + mean * (1 - gain), *value_range)


def adjust_saturation(images: Tensor, amount: Tensor, value_range: Range) -> Tensor:
    """Scale HSV saturation: `amount` 0 removes it, 0.5 keeps it, and 1 makes it full."""
    images = native.clip(native.by_planes(images), *value_range)
    red, green, blue = _rgb(images)
    value, chroma = _value_and_chroma(red, green, blue)
    gain = _saturated(chroma, value, amount, value_range) / _nonzero(chroma)
    return native.clip(
        value[..., None] - (value[..., None] - images) * gain[..., None], *value_range
    )


def adjust_hue(
    images: Tensor, turns: Tensor, value_range: Range, saturation: Tensor | None = None
) -> Tensor:
    """Turn the HSV hue. `saturation` does `adjust_saturation` in the same pass."""
    red, green, blue = _rgb(native.clip(native.by_planes(images), *value_range))
    value, chroma = _value_and_chroma(red, green, blue)
    # Hue in sixths of a turn, with the primaries at 0, 2 and 4. The branches agree at ties, so
    # a compiler that rounds a channel differently in two places does no harm.
    towards = native.where(green >= blue, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = native.where((red >= green) & (red >= blue), green - blue, towards) / _nonzero(chroma)
    hue = hue + per_sample(6 * turns, hue)
    if saturation is not None:
        chroma = _saturated(chroma, value, saturation, value_range)

    def channel(primary: int) -> Tensor:
        away = hue - primary
        away = abs(away - 6 * ops.floor(away * (1 / 6) + 0.5))
        return native.clip(value - chroma * native.clip(away - 1, 0.0, 1.0), *value_range)

    return native.stack_channels([channel(0), channel(2), channel(4)])


def luma(images: Tensor) -> Tensor:
    """The grey level, with one channel."""
    red, green, blue = _rgb(images)
    return (_LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue)[..., None]


def desaturate(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Blend towards the grey level."""
    return native.clip(images + (luma(images) - images) * per_sample(amount, images), *value_range)


def adjust_sharpness(images: Tensor, amount: Scalar, value_range: Range) -> Tensor:
    """Blend with a smoothed copy: `amount` 0 is that copy, 0.5 the image, and 1 sharper."""
    smooth = filters.correlate(images, native.constant(_SMOOTH, images), fill_mode="reflect")
    return native.clip(
        images + (smooth - images) * per_sample(1 - 2 * amount, images), *value_range
    )


def invert(images: Tensor, value_range: Range) -> Tensor:
    return native.clip(sum(value_range) - images, *value_range)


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

    steps = ops.floor(_to_scale(images, value_range) * (power_of_two(bits) * 2.0**-8))
    return _from_levels(steps * power_of_two(8 - bits), value_range)


def stretch_contrast(images: Tensor, value_range: Range) -> Tensor:
    """Stretch each channel of each image over the whole range. A flat one stays as it is."""
    low, high = value_range
    darkest = native.amin(images, axis=(1, 2), keepdims=True)
    spread = native.amax(images, axis=(1, 2), keepdims=True) - darkest
    stretched = low + (images - darkest) * ((high - low) / _nonzero(spread))
    return native.clip(native.where(spread > 0, stretched, images), low, high)


def equalize(images: Tensor, value_range: Range) -> Tensor:
    """Flatten the 8-bit histogram of each channel of each image. A flat one stays as it is."""
    batch, _, _, channels = ops.shape(images)
    # Each histogram has one more bin, for NaN, which is not counted and stays NaN.
    rows, width = batch * channels, _LEVELS + 1
    levels = ops.floor(_to_scale(images, value_range))
    levels = native.where(levels < _LEVELS, levels, native.constant(_LEVELS, levels))
    first_bin = native.reshape(native.indices(rows) * width, (batch, 1, 1, channels))
    bins = first_bin + native.to_index(levels)
    counts = native.count(native.reshape(bins, (-1,)), rows * width)
    running = ops.cumsum(native.reshape(counts, (rows, width))[:, :_LEVELS], axis=1)
    darkest = native.amin(
        native.where(running > 0, running, running[:, -1:]), axis=1, keepdims=True
    )
    brighter = running[:, -1:] - darkest
    # Halves go up, however the division was rounded.
    table = ops.floor((running - darkest) * (_LEVELS - 1) / _nonzero(brighter) + 0.5001)
    table = native.where(brighter > 0, table, tensors.positions(_LEVELS))
    table = native.concatenate([table, table[:, :1] + math.nan], 1)
    levels = native.take(native.reshape(table, (-1,)), bins)
    return _from_levels(native.cast(levels, images.dtype), value_range)


def _rgb(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return images[..., 0], images[..., 1], images[..., 2]


def _value_and_chroma(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor]:
    value = ops.maximum(ops.maximum(red, green), blue)
    return value, value - ops.minimum(ops.minimum(red, green), blue)


def _saturated(chroma: Tensor, value: Tensor, amount: Tensor, value_range: Range) -> Tensor:
    gain = per_sample(amount / _nonzero(1 - amount), chroma)
    return ops.minimum(chroma * gain, value - value_range[0])


def _nonzero(x: Tensor) -> Tensor:
    return native.maximum(x, 1e-12)


def _to_scale(images: Tensor, value_range: Range) -> Tensor:
    """From 0 to 255. The whole part is the 8-bit level."""
    low, high = value_range
    if (low, high) != (0, 255):  # with no compiler, even a product with 1 is a pass
        images = (images - low) * (255 / (high - low))
    # The margin keeps k / 255 at level k, although it may have been rounded down.
    return native.clip(images + 1e-3, 0.0, 255.0)


def _from_levels(levels: Tensor, value_range: Range) -> Tensor:
    low, high = value_range
    if (low, high) == (0, 255):
        return levels
    return native.clip(low + levels * ((high - low) / 255), low, high)
