"""Changes of tone that follow from the histogram of each channel of each image.

NaN and values outside `value_range` are counted in no histogram, and stay as they are.
"""

import math

from keras import ops

from keras_gpu_sources.arguments import Range
from keras_gpu_sources.keras_internals import exporting
from keras_gpu_sources.ops import borders, ranges, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor

MAX_BINS = 2**16
MAX_CLIP_LIMIT = 10**6  # from 256 on, nothing is clipped
MAX_TILES = 128  # along each side
_MAX_COUNTERS = 2**31 - 1  # in one call: they are numbered with int32
_EXACT_COUNT = 2**24  # beyond it, adding 1 leaves a float32 as it was
_STRIPES = 16
_LEVELS = 256


@native.compiled
def auto_contrast(images: Tensor, *, value_range: Range) -> Tensor:
    """Stretch the finite values over the whole range. A flat channel stays as it is."""
    low, high = value_range
    finite = abs(images) < math.inf
    darkest = native.amin(tensors.fill_where(~finite, math.inf, images), (1, 2), keepdims=True)
    brightest = native.amax(tensors.fill_where(~finite, -math.inf, images), (1, 2), keepdims=True)
    # The division and the choice are for each value. For each channel, a GPU would launch for them.
    shares = (images - darkest) / native.maximum(brightest - darkest, 1e-18)
    stretched = native.clip(low + shares * (high - low), low, high)
    return native.where(finite & ((images > darkest) | (images < brightest)), stretched, images)


@native.compiled
def equalize(images: Tensor, *, value_range: Range, bins: int = _LEVELS) -> Tensor:
    """Flatten each histogram, onto 256 levels. A channel that fills one bin stays as it is."""
    _, height, width, _ = ops.shape(images)
    inside = ranges.is_inside(images, value_range)
    found = _bins_of(images, inside, value_range, bins)
    if tensors.is_known(height * width) and height * width <= _EXACT_COUNT:
        counts = _histograms(found, bins)
    else:  # rows are dealt out to several histograms, so that each count stays exact
        rows = tensors.positions(height)
        stripe = native.to_index(borders.fold(rows, _STRIPES, "wrap"))
        counts = _histograms(found, bins, stripe[:, None, None], _STRIPES)
    running = ops.cumsum(ops.sum(counts, axis=2, keepdims=True), axis=3)
    total = running[..., -1:]
    darkest = native.amin(native.where(running > 0, running, total), 3, keepdims=True)
    brighter = total - darkest
    # Halves go up, however the division was rounded.
    table = ops.floor((running - darkest) * (_LEVELS - 1) / native.maximum(brighter, 1.0) + 0.5001)
    table = tensors.fill_where(brighter == 0, -1.0, table)
    levels = native.take(_flat(table), _places(found, bins, 1))
    return native.where(inside & (levels >= 0), _values(levels, value_range, images), images)


@native.compiled
def equalize_tiles(
    images: Tensor, *, value_range: Range, clip_limit: float, grid: tuple[int, int]
) -> Tensor:
    """CLAHE: equalize each tile with a limited slope, and blend the four nearest tiles' results."""
    sizes = ops.shape(images)[1:3]
    sides = [(size + tiles - 1) // tiles for size, tiles in zip(sizes, grid, strict=True)]
    inside = ranges.is_inside(images, value_range)
    found = _bins_of(images, inside, value_range, _LEVELS)
    table = _flat(_limited_tables(_tile_histograms(found, sides, grid), clip_limit))
    places = _places(found, _LEVELS, math.prod(grid))
    (top, bottom, down), (left, right, across) = map(_neighbours, sizes, sides, grid)

    def along(row: Tensor) -> Tensor:
        in_row = places + row[:, None, None] * (grid[1] * (_LEVELS + 1))
        first, second = (
            native.take(table, in_row + column[:, None] * (_LEVELS + 1)) for column in (left, right)
        )
        return first + (second - first) * across[:, None]

    upper = along(top)
    levels = upper + (along(bottom) - upper) * down[:, None, None]
    return native.where(inside, _values(levels, value_range, images), images)


def _tile_histograms(found: Tensor, sides: list[Scalar], grid: tuple[int, int]) -> Tensor:
    """The last tiles are filled up with the image's reflection."""
    tiles = []
    for axis, side, count in zip((1, 2), sides, grid, strict=True):
        size, at = ops.shape(found)[axis], tensors.positions(side * count)
        if not (tensors.is_known(size) and size == side * count):
            found = native.take(found, native.to_index(borders.fold(at, size, "reflect")), axis)
        tiles.append(native.to_index(ops.floor((at + 0.5) / tensors.as_float(side))))
    tile = tiles[0][:, None, None] * grid[1] + tiles[1][:, None]
    return _histograms(found, _LEVELS, tile, math.prod(grid))


def _limited_tables(counts: Tensor, clip_limit: float) -> Tensor:
    total = ops.sum(counts, axis=3, keepdims=True)
    if clip_limit:  # what a bin holds over the limit is shared among all of them
        kept = native.minimum(counts, total * (clip_limit / _LEVELS))
        counts = kept + ops.sum(counts - kept, axis=3, keepdims=True) / _LEVELS
    running = ops.cumsum(counts, axis=3)
    brighter = total - running[..., :1]
    table = (running - running[..., :1]) * (_LEVELS - 1) / native.maximum(brighter, 1e-6)
    # A tile of nothing but NaN must not darken its neighbours.
    return native.where(total > 0, table, tensors.positions(_LEVELS))


def _neighbours(size: Scalar, side: Scalar, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each pixel along an axis: the two nearest tiles, and the share of the second."""
    at = native.clip(tensors.positions(size) / tensors.as_float(side) - 0.5, 0.0, count - 1.0)
    first = ops.floor(at)
    second = native.minimum(first + 1, count - 1.0)
    return native.to_index(first), native.to_index(second), at - first


def _bins_of(images: Tensor, inside: Tensor, value_range: Range, bins: int) -> Tensor:
    """Each value's bin. Those that are not `inside` have one of their own, after the others."""
    low, high = value_range
    # The margin keeps k / (bins - 1) in bin k, although it may have been rounded down.
    scaled = (images - low) * ((bins - 1) / (high - low)) + max(1e-3, bins * 2.0**-21)
    scaled = ops.floor(native.clip(scaled, 0.0, bins - 1.0))
    return native.to_index(tensors.fill_where(~inside, bins, scaled))


def _places(found: Tensor, bins: int, parts: int) -> Tensor:
    """Each pixel's bin in the first part, within a flat `(batch, channels, parts, bins + 1)`."""
    batch, _, _, channels = ops.shape(found)
    if exporting.by_jax2onnx():  # whose ranges cannot be as long as an unknown batch
        sample = ops.cumsum(ops.ones((batch,), "int32"), axis=0) - 1
        plane = sample[:, None, None, None] * channels + native.indices(channels)
        return found + plane * (parts * (bins + 1))
    first = native.indices(batch * channels) * (parts * (bins + 1))
    return found + native.reshape(first, (batch, 1, 1, channels))


def _histograms(found: Tensor, bins: int, part: Scalar = 0, parts: int = 1) -> Tensor:
    """`(batch, channels, parts, bins)`, where `part` says which part each pixel belongs to."""
    batch, _, _, channels = ops.shape(found)
    shape = (batch, channels, parts, bins + 1)
    if math.prod(filter(tensors.is_known, shape)) > _MAX_COUNTERS:
        raise ValueError(
            f"A batch's histograms can have {_MAX_COUNTERS} bins in all. Use a smaller batch, or "
            f"fewer bins or tiles. Received: images.shape={tuple(found.shape)}, with {parts} "
            f"histograms of {bins} bins for each channel"
        )
    places = _places(found, bins, parts) + part * (bins + 1)
    return _count(places, shape)[..., :bins]


def _count(places: Tensor, shape: tuple) -> Tensor:
    size = math.prod(shape)
    if not exporting.by_jax2onnx():
        return native.reshape(native.count(native.reshape(places, (-1,)), size), shape)
    # That converter cannot fill a tensor whose length is a multiple of the batch size.
    index = places.reshape(math.prod(places.shape))
    counts = ops.zeros(shape, "int32").reshape(size).at[index].add(index * 0 + 1)
    return native.cast(counts.reshape(shape), "float32")


def _flat(tables: Tensor) -> Tensor:
    """Tables as `_places` reads them. What an uncounted value finds there is not used."""
    tables = native.concatenate([tables, tables[..., :1]], 3)
    return native.reshape(tables, (math.prod(ops.shape(tables)),))


def _values(levels: Tensor, value_range: Range, like: Tensor) -> Tensor:
    low, high = value_range
    step = (high - low) / (_LEVELS - 1)
    return native.clip(low + native.cast(levels, like.dtype) * step, low, high)
