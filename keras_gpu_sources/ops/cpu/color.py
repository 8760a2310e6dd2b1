"""A run of colour adjustments, one after another on a chunk of pixels that stays in the cache.

The formulas are those of `ops/color.py`. A step that needs an image's means or extremes gets them
from a pass before, as two patterns: a value for each place in a chunk.
"""

import math
from typing import Any

import numpy as np
from numba import float32, float64

from keras_gpu_sources.ops.cpu import words as w
from keras_gpu_sources.ops.cpu.codes import (
    AUTO_CONTRAST,
    CONTRAST,
    DESATURATE,
    GRAYSCALE,
    HUE,
    INVERT,
    LUMA,
    POSTERIZE,
    ROUNDING,
    SATURATION,
    SOLARIZE,
)
from keras_gpu_sources.ops.cpu.vectors import (
    at_least,
    at_most,
    channel,
    clip,
    copy,
    floor,
    inline,
    interleave,
    load,
    magnitude,
    native,
    pointer,
    release,
    store,
    where,
)
from keras_gpu_sources.ops.cpu.words import Array

_LANES = 16
_RGB_LANES = 3 * _LANES
_CHUNK_VALUES = 1536
_CHUNKS_IN_A_SUM = 256  # after these, float32 hands its sums on to float64
_IMAGES, _STEP_COUNT, _STEPS = range(2, 5)
_KIND, _CHOSEN, _LOW, _HIGH, _FIRST, _SECOND, _STEP_ARGUMENTS = range(7)


@inline
def _clipped(result: Any, given: Any, low: float, high: float) -> Any:
    """`ranges.clip`."""
    margin = ROUNDING * (high - low)
    inside = (given >= low - margin) & (given <= high + margin)
    return where(inside, clip(result, low, high), result)


@native
def _adjust_values(target: int, source: int, size: int, kind: int, p: Any, patterns: int) -> None:
    """A step that treats all channels alike."""
    low, high, first, second = p[_LOW], p[_HIGH], p[_FIRST], p[_SECOND]
    span = np.float32(high - low)
    levels = 1 << int(first) if kind == POSTERIZE and 0 <= first <= 8 else 256
    for j in range(0, size, 4 * _LANES):
        x = load(source + j, _LANES)
        if kind == CONTRAST:
            x = _clipped(x * first + load(patterns + j, _LANES), x, low, high)
        elif kind == INVERT:
            x = _clipped((low + high) - x, x, low, high)
        elif kind == POSTERIZE:
            kept = floor(((x - low) * (255 / span) + 1e-3) * (levels / 256)) * (256 / levels)
            x = _clipped(kept * (span / 255) + low, x, low, high)
        elif kind == AUTO_CONTRAST:
            darkest, gain = load(patterns + j, _LANES), load(patterns + size + j, _LANES)
            stretched = clip((x - darkest) * gain + low, low, high)
            x = where((magnitude(x) < math.inf) & (gain >= 0.0), stretched, x)
        else:
            x = _clipped(x + first * span, x, low, high)
            if kind == SOLARIZE:
                x = where(x < low + second * span, x, (low + high) - x)
        store(target + j, x)


@inline
def _turned(hue: Any, value: Any, chroma: Any, black: Any) -> Any:
    """A channel, from how many sixths of a turn the hue is past that channel's."""
    away = magnitude(hue - floor(hue * (1 / 6) + 0.5) * 6.0)
    return at_least(value - chroma * clip(away - 1.0, 0.0, 1.0), black)


@native
def _adjust_colors(target: int, source: int, size: int, kind: int, p: Any) -> None:
    low, high, first = p[_LOW], p[_HIGH], p[_FIRST]
    amount = p[_SECOND] if kind == HUE else first
    vividness = amount / max(np.float32(1) - amount, np.float32(1e-12))
    for j in range(0, size, 4 * _RGB_LANES):
        pixels = load(source + j, _RGB_LANES)
        red, green, blue = channel(pixels, 0), channel(pixels, 1), channel(pixels, 2)
        gray = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
        if kind == GRAYSCALE:
            red = green = blue = gray
        elif kind == DESATURATE:
            red = _clipped(red + (gray - red) * first, red, low, high)
            green = _clipped(green + (gray - green) * first, green, low, high)
            blue = _clipped(blue + (gray - blue) * first, blue, low, high)
        else:
            # A pixel that is not finite in one channel has no colour at all.
            value = at_least(at_least(red, green), blue) + gray * 0.0
            darkest = at_most(at_most(red, green), blue)
            chroma, black = value - darkest, at_most(darkest, low)
            saturated, divisor = at_most(chroma * vividness, value - black), at_least(chroma, 1e-12)
            if kind == SATURATION:
                gain = saturated / divisor
                red = at_least(value - (value - red) * gain, black)
                green = at_least(value - (value - green) * gain, black)
                blue = at_least(value - (value - blue) * gain, black)
            else:
                hue = where(green >= blue, blue - red + chroma * 2.0, red - green + chroma * 4.0)
                hue = where(red >= value, green - blue, hue) / divisor + 6 * first
                red = _turned(hue, value, saturated, black)
                green = _turned(hue - 2.0, value, saturated, black)
                blue = _turned(hue - 4.0, value, saturated, black)
        store(target + j, interleave(red, green, blue))


@native
def _adjust(target: int, source: int, chunk: int, size: int, settings: int, steps: int) -> int:
    """The first `steps`, by way of the chunk, which the two patterns of each follow.

    Returns where the result lies: at `target`, unless no step is chosen.
    """
    p = pointer(settings, float32)
    while steps and not p[_STEP_ARGUMENTS * (steps - 1) + _CHOSEN]:
        steps -= 1
    for step in range(steps):
        p = pointer(settings + 4 * _STEP_ARGUMENTS * step, float32)
        kind, result = int(p[_KIND]), target if step == steps - 1 else chunk
        if not p[_CHOSEN]:
            continue
        if kind >= SATURATION:
            _adjust_colors(result, source, size, kind, p)
        else:
            _adjust_values(result, source, size, kind, p, chunk + (1 + 2 * step) * size)
        source = result
    return source


@inline
def _whole(chunk: int, size: int, source: int, itemsize: int, count: int) -> int:
    """Where `size` bytes of floats can be read, the first `count` being those of `source`."""
    if itemsize * count == size:
        return source
    w.read(chunk, source, itemsize, count)
    return chunk


@native
def _measure(chunk: int, size: int, settings: int, step: int, images: Array, sample: int) -> None:
    """Make the patterns of `step`, from the whole image as the steps before it leave it."""
    p, channels = pointer(settings + 4 * _STEP_ARGUMENTS * step, float32), images.channels
    length, count = size // 4, images.height * images.width * channels
    first, second = chunk + (1 + 2 * step) * size, chunk + (2 + 2 * step) * size
    firsts, seconds = pointer(first, float32), pointer(second, float32)
    is_mean, sums = p[_KIND] == CONTRAST, pointer(second, float64)
    w.fill(first, 0.0 if is_mean else math.inf, length)
    w.fill(second, 0.0 if is_mean else -math.inf, length)
    for start in range(0, count, length):
        used = min(length, count - start)
        values = w.row_of(images, sample, 0) + start * images.itemsize
        values = _whole(chunk, size, values, images.itemsize, used)
        values = _adjust(chunk, values, chunk, size, settings, step)
        w.fill(chunk + 4 * used, 0.0 if is_mean else math.nan, length - used)
        for j in range(0, size, 4 * _LANES):
            x = load(values + j, _LANES)
            if is_mean:
                store(first + j, load(first + j, _LANES) + x)
            else:
                x = x + x * 0.0  # NaN unless it is finite, and so neither least nor greatest
                store(first + j, at_most(load(first + j, _LANES), x))
                store(second + j, at_least(load(second + j, _LANES), x))
        if is_mean and (start + used == count or (start // length + 1) % _CHUNKS_IN_A_SUM == 0):
            for j in range(0, length, channels):
                for c in range(channels):
                    sums[c] += firsts[j + c]
                    firsts[j + c] = 0

    for c in range(channels):
        if is_mean:
            offset, gain = sums[c] * channels / count * (1 - p[_FIRST]), 0.0
        else:
            darkest, brightest = firsts[c], seconds[c]
            for j in range(c, length, channels):
                darkest, brightest = min(darkest, firsts[j]), max(brightest, seconds[j])
            is_flat = darkest >= brightest
            offset, gain = (
                darkest,
                -1.0 if is_flat else (p[_HIGH] - p[_LOW]) / (brightest - darkest),
            )
        for j in range(c, length, channels):
            firsts[j] = offset
            if not is_mean:
                seconds[j] = gain


def routine(plan: int, words: int, status: int) -> int:
    out, images, steps = w.array(words, 0), w.array(words, _IMAGES), w.integer(words, _STEP_COUNT)
    count = out.width * out.channels
    length = w.rounded_up(min(_CHUNK_VALUES, out.height * count), _LANES * out.channels)
    size = 4 * length
    memory, chunk = w.start(words, (1 + 2 * steps) * size + 4 * _STEP_ARGUMENTS * steps, status)
    if not memory:
        return 0
    settings = chunk + (1 + 2 * steps) * size
    p = pointer(settings, float32)

    while True:
        sample, first, end = w.next_band(plan, words, out.samples, out.height)
        if sample < 0:
            break
        for step in range(steps):
            at = _STEP_ARGUMENTS * step
            for k in range(at, at + _STEP_ARGUMENTS):
                p[k] = w.real(words, _STEPS + k, sample)
            if p[at + _CHOSEN] and (p[at + _KIND] == CONTRAST or p[at + _KIND] == AUTO_CONTRAST):
                _measure(chunk, size, settings, step, images, sample)
        source, target = w.row_of(images, sample, first), w.row_of(out, sample, first)
        for start in range(0, (end - first) * count, length):
            used = min(length, (end - first) * count - start)
            values = _whole(chunk, size, source + start * images.itemsize, images.itemsize, used)
            there = target + 4 * start
            values = _adjust(
                there if used == length else chunk, values, chunk, size, settings, steps
            )
            if values != there:
                copy(there, values, 4 * used)
    release(memory)
    return 0
