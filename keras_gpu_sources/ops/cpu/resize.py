"""Weighted sums of rows, and then of columns, by the tables that `ops/resizing.py` makes.

Each table is `(batch or 1, count, taps)`. An index that is not in the image stands for the fill.
"""

import numpy as np
from numba import float32, int64, uint8

from keras_gpu_sources.ops.cpu import words as w
from keras_gpu_sources.ops.cpu.vectors import copy, inline, load, native, pointer, release, store
from keras_gpu_sources.ops.cpu.words import Array

_IMAGES, _ROWS, _ROW_WEIGHTS, _COLUMNS, _COLUMN_WEIGHTS, _FILL = range(2, 8)


@native
def _taps(
    places: int, shares: int, index: Array, weights: Array, sample: int, i: int, size: int
) -> None:
    """Those of output `i`. The fill's place is `size`, and where it is alone it is exact."""
    found = pointer(w.row_of(index, sample, i), float32)
    is_outside = True
    for k in range(index.width):
        is_inside = 0 <= found[k] < size
        pointer(places, int64)[k] = int(found[k]) if is_inside else size
        pointer(shares, float32)[k] = pointer(w.row_of(weights, sample, i), float32)[k]
        is_outside &= not is_inside
    for k in range(index.width if is_outside else 0):
        pointer(shares, float32)[k] = k == 0


@inline
def _add_row(line: int, source: int, itemsize: int, weight: np.float32, count: int) -> None:
    sums, floats, values = pointer(line, float32), pointer(source, float32), pointer(source, uint8)
    if itemsize == 4:
        for j in range(count):
            sums[j] += floats[j] * weight
    else:
        for j in range(count):
            sums[j] += np.float32(values[j]) * weight


@inline
def _sum_columns(
    result: int, line: int, places: int, shares: int, count: int, taps: int, channels: int
) -> None:
    """Four channels at once, so a pixel spills into the next."""
    for x in range(count):
        at, weights = pointer(places + 8 * taps * x, int64), pointer(shares + 4 * taps * x, float32)
        for c in range(0, 4 * channels, 16):
            total = load(line + c + 4 * channels * at[0], 4) * weights[0]
            for k in range(1, taps):
                total = total + load(line + c + 4 * channels * at[k], 4) * weights[k]
            store(result + 4 * channels * x + c, total)


def routine(plan: int, words: int, status: int) -> int:
    out, images, fill = w.array(words, 0), w.array(words, _IMAGES), w.real(words, _FILL, 0)
    rows, row_weights = w.array(words, _ROWS), w.array(words, _ROW_WEIGHTS)
    columns, column_weights = w.array(words, _COLUMNS), w.array(words, _COLUMN_WEIGHTS)
    channels, count, taps = out.channels, images.width * out.channels, columns.width
    sizes = (
        w.rounded_up(4 * (count + channels + 4), 64),
        w.rounded_up(4 * out.width * channels + 16, 64),
    )
    entries = out.width * taps + rows.width
    memory, line = w.start(words, sizes[0] + sizes[1] + 12 * entries, status)
    if not memory:
        return 0
    result = line + sizes[0]
    places = result + sizes[1]
    shares = places + 8 * entries
    row_places, row_shares = places + 8 * out.width * taps, shares + 4 * out.width * taps
    w.fill(line + 4 * count, fill, channels)

    while True:
        sample, first, end = w.next_band(plan, words, out.samples, out.height)
        if sample < 0:
            break
        for x in range(out.width):
            at = x * taps
            _taps(
                places + 8 * at, shares + 4 * at, columns, column_weights, sample, x, images.width
            )
        for y in range(first, end):
            _taps(row_places, row_shares, rows, row_weights, sample, y, images.height)
            at_y, weights = pointer(row_places, int64), pointer(row_shares, float32)
            start = np.float32(0)
            for k in range(rows.width):
                start += fill * weights[k] if at_y[k] == images.height else np.float32(0)
            w.fill(line, start, count)
            for k in range(rows.width):
                if weights[k] != 0 and at_y[k] < images.height:
                    source = w.row_of(images, sample, at_y[k])
                    _add_row(line, source, images.itemsize, weights[k], count)
            if channels == 3 and taps == 2:  # the usual case gets a loop of its own
                _sum_columns(result, line, places, shares, out.width, 2, 3)
            else:
                _sum_columns(result, line, places, shares, out.width, taps, channels)
            copy(w.row_of(out, sample, y), result, 4 * out.width * channels)
    release(memory)
    return 0
