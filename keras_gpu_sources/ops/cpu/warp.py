"""Resampling through a matrix. For each row: where its pixels lie, in vectors, and then the pixels.

The positions are those of `ops/warping.py`. Whatever the matrix holds, each is clamped into the
image before it becomes an offset.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint8

from keras_gpu_sources.kernels.cpu.addresses import on_stack
from keras_gpu_sources.ops.cpu import words as w
from keras_gpu_sources.ops.cpu.codes import CONSTANT, MIRROR, REFLECT, WRAP
from keras_gpu_sources.ops.cpu.vectors import (
    at_least,
    at_most,
    clip,
    copy,
    floor,
    inline,
    load,
    load_bytes,
    magnitude,
    native,
    pointer,
    ramp,
    release,
    store,
    store_offsets,
    where,
)
from keras_gpu_sources.ops.cpu.words import Array

_LANES = 16
_IMAGES, _OTHERS, _MODE, _FILL, _FILL_BITS, _CHANGED, _BLENDED, _MATRIX = range(2, 10)


class _Row(NamedTuple):
    """The addresses of four bytes for each pixel of an output row."""

    corner: int  # the offset of the first pixel to read
    right: int  # the offsets from there to its neighbours
    below: int
    across: int  # their shares
    down: int
    inside: int  # the share that is not the fill's


@inline
def _folded(x: Any, size: int, mode: int) -> Any:
    """`borders.fold`. NaN stays."""
    if mode == WRAP:
        x = x - floor((x + 0.5) * (1 / size)) * size
    elif mode == REFLECT or mode == MIRROR:  # noqa: SIM109 (Numba compiles this faster)
        half, period = (0.5, 2 * size) if mode == REFLECT else (0.0, max(2 * size - 2, 1))
        x = x + half
        x = magnitude(x - floor(x * (1 / period) + 0.5) * period) - half
    return clip(x, 0.0, size - 1)


@inline
def _axis(x: Any, size: int, mode: int, blends: bool) -> tuple[Any, Any, Any, Any]:
    """The first pixel, the step to the second, the second's share, and the image's share."""
    if blends:
        inside = clip(at_most(x, size - x) + 0.5, 0.0, 1.0)
        x = x - 0.5
    else:
        x = floor(x)
        inside = where((x >= 0.0) & (x < size), 1.0, 0.0)
    whole = floor(x)
    folded = _folded(whole if mode == WRAP else x, size, mode)
    first = where(folded >= 0.0, floor(folded), 0.0)
    step = where(first < size - 1, 1.0, 1.0 - size if mode == WRAP else 0.0)
    return first, step, x - whole if mode == WRAP else folded - first, inside


@inline
def _locate(row: _Row, images: Array, m: Any, y: int, count: int, mode: int, blends: bool) -> None:
    pixel = images.channels * images.itemsize
    stride, centre = images.width * pixel, np.float32(y + 0.5)
    x0, y0, w0 = m[1] * centre + m[2], m[4] * centre + m[5], m[7] * centre + m[8]
    is_affine = m[6] == 0 and m[7] == 0 and m[8] == 1
    for j in range(0, count, _LANES):
        columns = ramp(_LANES) + (j + 0.5)
        xs, ys = columns * m[0] + x0, columns * m[3] + y0
        if not is_affine:
            scale = 1.0 / at_least(columns * m[6] + w0, 1e-4)
            xs, ys = xs * scale, ys * scale
        left, right, across, inside_x = _axis(xs, images.width, mode, blends)
        top, below, down, inside_y = _axis(ys, images.height, mode, blends)
        store_offsets(row.corner + 4 * j, top, stride, left, pixel)
        if mode == CONSTANT:
            store(row.inside + 4 * j, inside_x * inside_y)
        if blends:
            store_offsets(row.right + 4 * j, below, 0, right, pixel)
            store_offsets(row.below + 4 * j, below, stride, right, 0)
            store(row.across + 4 * j, across)
            store(row.down + 4 * j, down)


@inline
def _four(address: int, itemsize: int) -> Any:
    return load(address, 4) if itemsize == 4 else load_bytes(address, 4)


@inline
def _one(address: int, itemsize: int) -> np.float32:
    return pointer(address, float32)[0] if itemsize == 4 else np.float32(pointer(address, uint8)[0])


@inline
def _blend(
    line: int, row: _Row, image: int, safe: int, count: int, channels: int, size: int
) -> None:
    """Four channels at once, so a pixel spills into the next. From `safe` on, one at a time."""
    for j in range(count):
        at = image + pointer(row.corner, int32)[j]
        right, below = pointer(row.right, int32)[j], pointer(row.below, int32)[j]
        across, down = pointer(row.across, float32)[j], pointer(row.down, float32)[j]
        target = line + 4 * channels * j
        if at < safe:
            for c in range(0, channels, 4):
                here = at + c * size
                a, b = _four(here, size), _four(here + below, size)
                a = a + (_four(here + right, size) - a) * across
                b = b + (_four(here + below + right, size) - b) * across
                store(target + 4 * c, a + (b - a) * down)
        else:
            for c in range(channels):
                here = at + c * size
                p, q = _one(here, size), _one(here + below, size)
                p += (_one(here + right, size) - p) * across
                q += (_one(here + below + right, size) - q) * across
                pointer(target, float32)[c] = p + (q - p) * down


@native
def _blend_row(line: int, row: _Row, images: Array, sample: int, count: int) -> None:
    image, size, channels = w.row_of(images, sample, 0), images.itemsize, images.channels
    end = w.row_of(images, images.samples - 1, images.height)
    safe = end - ((images.width + 2) * channels + 4) * size
    # LLVM makes a loop of its own for each of these, with nothing to decide inside.
    if size == 4 and channels == 3:
        _blend(line, row, image, safe, count, 3, 4)
    elif channels == 3:
        _blend(line, row, image, safe, count, 3, 1)
    else:
        _blend(line, row, image, safe, count, channels, size)


@inline
def _blend_with_fill(line: int, row: _Row, fill: np.float32, count: int, channels: int) -> None:
    for j in range(count):
        inside, values = pointer(row.inside, float32)[j], pointer(line + 4 * channels * j, float32)
        if inside != 1:
            for c in range(channels):
                values[c] = values[c] * inside + (np.float32(1) - inside) * fill if inside else fill


@inline
def _copy_row(line: int, row: _Row, images: Array, sample: int, count: int) -> None:
    """The nearest pixels, in their own dtype."""
    image, pixel = w.row_of(images, sample, 0), images.channels * images.itemsize
    safe = w.row_of(images, images.samples - 1, images.height) - 16 if pixel <= 16 else 0
    for j in range(count):
        at = image + pointer(row.corner, int32)[j]
        if at <= safe:
            copy(line + j * pixel, at, 16)
        else:
            copy(line + j * pixel, at, pixel)


@inline
def _straight_row(images: Array, m: Any, y: int, count: int) -> int:
    """The offset of the first pixel if the row is a run of an image's, either way; else -1."""
    if not (abs(m[0]) == 1 and m[1] == m[3] == m[6] == m[7] == 0 and m[8] == 1):
        return -1
    left, top = m[2] + min(m[0], 0), np.floor(m[4] * np.float32(y + 0.5) + m[5])
    right = left + m[0] * (count - 1)
    if not (0 <= left < images.width and 0 <= right < images.width and 0 <= top < images.height):
        return -1
    first = (int(top) * images.width + int(left)) * images.channels * images.itemsize
    return first if left == int(left) else -1


@inline
def _reverse(line: int, first: int, pixel: int, count: int, size: int) -> None:
    """Each but the two at the ends is moved as `size` bytes, which may spill into the next."""
    copy(line, first, pixel)
    for at in range(pixel, (count - 1) * pixel, pixel):
        copy(line + at, first - at, size)
    copy(line + (count - 1) * pixel, first - (count - 1) * pixel, pixel)


@native
def _reverse_row(line: int, first: int, pixel: int, count: int) -> None:
    """The pixels that lie at and before `first`. A copy of a known size is one instruction."""
    if 8 <= pixel <= 16:
        _reverse(line, first, pixel, count, 16)
    elif 2 <= pixel <= 4:
        _reverse(line, first, pixel, count, 4)
    elif pixel == 1:
        _reverse(line, first, 1, count, 1)
    else:
        _reverse(line, first, pixel, count, pixel)


@inline
def _write(target: int, out: Array, source: int, itemsize: int, count: int) -> None:
    if itemsize == out.itemsize:
        copy(target, source, count * itemsize)
    else:
        w.read(target, source, itemsize, count)


@inline
def _fill_outside(target: int, row: _Row, out: Array, fill: int) -> None:
    """`fill` is the address of one value in the result's dtype."""
    values, bits = pointer(target, uint8), pointer(fill, uint8)
    for j in range(out.width):
        if not pointer(row.inside, float32)[j]:
            for i in range(j * out.channels, (j + 1) * out.channels):
                for k in range(out.itemsize):
                    values[i * out.itemsize + k] = bits[k]


def routine(plan: int, words: int, status: int) -> int:
    out, images, others = w.array(words, 0), w.array(words, _IMAGES), w.array(words, _OTHERS)
    mode, fill = w.integer(words, _MODE), w.real(words, _FILL, 0)
    fill_bits = on_stack(w.integer(words, _FILL_BITS))
    count, part = out.width * out.channels, 4 * w.rounded_up(out.width, _LANES)
    memory, at = w.start(words, 6 * part + w.ALIGNMENT + count * max(out.itemsize, 4) + 16, status)
    if not memory:
        return 0
    row = _Row(at, at + part, at + 2 * part, at + 3 * part, at + 4 * part, at + 5 * part)
    matrix, line = pointer(at + 6 * part, float32), at + 6 * part + w.ALIGNMENT
    pixel = images.channels * images.itemsize

    while True:
        sample, first, end = w.next_band(plan, words, out.samples, out.height)
        if sample < 0:
            break
        if not w.real(words, _CHANGED, sample):
            target, source = w.row_of(out, sample, first), w.row_of(others, sample, first)
            _write(target, out, source, others.itemsize, (end - first) * count)
            continue
        blends = w.real(words, _BLENDED, sample) != 0
        for k in range(9):
            matrix[k] = w.real(words, _MATRIX + k, sample)
        for y in range(first, end):
            target = w.row_of(out, sample, y)
            offset = -1 if blends else _straight_row(images, matrix, y, out.width)
            if offset >= 0:  # as in a crop or a flip
                source = w.row_of(images, sample, 0) + offset
                if matrix[0] < 0:
                    result = target if images.itemsize == out.itemsize else line
                    _reverse_row(result, source, pixel, out.width)
                    source = result
                if source != target:
                    _write(target, out, source, images.itemsize, count)
                continue
            _locate(row, images, matrix, y, out.width, mode, blends)
            if blends:
                _blend_row(line, row, images, sample, out.width)
                if mode == CONSTANT:
                    _blend_with_fill(line, row, fill, out.width, out.channels)
                copy(target, line, 4 * count)
                continue
            _copy_row(line, row, images, sample, out.width)
            _write(target, out, line, images.itemsize, count)
            if mode == CONSTANT:
                _fill_outside(target, row, out, fill_bits)
    release(memory)
    return 0
