"""A separable filter with symmetric taps: down from a ring of rows, then across one padded row."""

from numba import float32, int64

from keras_gpu_sources.ops.cpu import words as w
from keras_gpu_sources.ops.cpu.codes import CONSTANT, MIRROR, NEAREST, WRAP
from keras_gpu_sources.ops.cpu.vectors import copy, inline, load, native, pointer, release, store

_LANES = 32  # enough sums at once to hide the latency of each. LLVM needs a power of 2
_STEP = 4 * _LANES
_IMAGES, _DOWN, _ACROSS, _MODE, _FILL, _CHOSEN = range(2, 8)


@native
def _folded(index: int, size: int, mode: int) -> int:
    """The pixel that stands in for `index`, or -1 for the fill."""
    if 0 <= index < size:
        return index
    if mode == CONSTANT:
        return -1
    if mode == NEAREST or size == 1:
        return 0 if index < 0 else size - 1
    if mode == WRAP:
        return index % size
    period = 2 * size - 2 if mode == MIRROR else 2 * size
    index %= period
    return index if index < size else period - index - (mode != MIRROR)


@inline
def _filter(target: int, source: int, offsets: int, taps: int, radius: int, count: int) -> None:
    """Tap `k` weighs what lies `offsets[k]` after `source`. Writes whole vectors."""
    at, weights = pointer(offsets + 8 * radius, int64), pointer(taps + 4 * radius, float32)
    for j in range(0, count, _STEP):
        start = source + j
        total = load(start + at[0], _LANES) * weights[0]
        for k in range(1, radius + 1):
            pair = load(start + at[-k], _LANES) + load(start + at[k], _LANES)
            total = total + pair * weights[k]
        store(target + j, total)


def routine(plan: int, words: int, status: int) -> int:
    out, images = w.array(words, 0), w.array(words, _IMAGES)
    down, across = w.array(words, _DOWN), w.array(words, _ACROSS)  # each `(batch or 1, taps)`
    mode, fill = w.integer(words, _MODE), w.real(words, _FILL, 0)
    tall, top, left = down.height, down.height // 2, across.height // 2
    count, pixel = out.width * out.channels, 4 * out.channels
    stride, border = w.rounded_up(4 * count, _STEP), w.rounded_up(left * pixel, w.ALIGNMENT)

    tables = 8 * (2 * tall + across.height + 2 * left)
    memory, ring = w.start(words, (tall + 2) * stride + 2 * border + tables, status)
    if not memory:
        return 0
    result = ring + tall * stride
    line = result + stride + border
    slots = line + stride + border  # twice round the ring, so that any turn of it is a slice
    shifts = slots + 16 * tall
    edges = pointer(shifts + 8 * across.height, int64)  # what each pixel of the two borders shows
    for k in range(2 * tall):
        pointer(slots, int64)[k] = k % tall * stride
    for k in range(across.height):
        pointer(shifts, int64)[k] = (k - left) * pixel
    for k in range(2 * left):
        edges[k] = _folded(k - left if k < left else out.width + k - left, out.width, mode)

    while True:
        sample, first, end = w.next_band(plan, words, out.samples, out.height)
        if sample < 0:
            break
        if not w.real(words, _CHOSEN, sample):
            source = w.row_of(images, sample, first)
            w.read(w.row_of(out, sample, first), source, images.itemsize, (end - first) * count)
            continue
        for i in range(end - first + 2 * top):
            row, slot = _folded(first - top + i, out.height, mode), ring + i % tall * stride
            if row < 0:
                w.fill(slot, fill, count)
            else:
                w.read(slot, w.row_of(images, sample, row), images.itemsize, count)
            if i < 2 * top:
                continue
            turn = slots + 8 * ((i + 1) % tall)
            _filter(line, ring, turn, w.row_of(down, sample, 0), top, stride)
            for k in range(2 * left):
                there = pointer(
                    line + (k - left if k < left else out.width + k - left) * pixel, float32
                )
                shown = pointer(line + edges[k] * pixel, float32)
                for c in range(out.channels):
                    there[c] = fill if edges[k] < 0 else shown[c]
            target = w.row_of(out, sample, first + i - 2 * top)
            # The last vector of a row may reach into the next, but not into another band.
            is_direct = stride - 4 * count <= (end - first + 2 * top - 1 - i) * 4 * count
            _filter(
                target if is_direct else result,
                line,
                shifts,
                w.row_of(across, sample, 0),
                left,
                stride,
            )
            if not is_direct:
                copy(target, result, 4 * count)
    release(memory)
    return 0
