"""Resizing an upright window, one axis at a time, with a filter that can widen as it shrinks.

Each output row is a weighted sum of a few gathered rows. A matrix product would do the same, but
a GPU may compute that in TF32, and one NaN would spoil a whole column.
"""

import math
from dataclasses import dataclass

from keras import ops

from keras_gpu_sources.ops import borders, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

_RADII = {"bilinear": 1, "bicubic": 2, "lanczos3": 3, "lanczos5": 5}
INTERPOLATIONS = ("nearest", *_RADII, "area")

_MAX_UNROLLED = 32  # taps; beyond it the compile time would grow with the shrinking
_ROUNDING = 1e-5  # a weight below this is a zero of the filter


@dataclass(frozen=True)
class Span:
    """What the output shows along one axis, in pixel edges. A negative `length` mirrors it.

    Both are numbers, or one for each sample. Those of a sample must lie inside the image.
    """

    start: Scalar
    length: Scalar


def resize(
    images: Tensor,
    spans: tuple[Span, ...],
    size: Size,
    *,
    interpolation: str,
    antialias: bool,
    fill_mode: str | None = None,
    fill_value: float = 0.0,
) -> Tensor:
    """Resize a window of each image to `size`. Nearest interpolation takes any dtype.

    With a `fill_mode`, the window is cut out, or padded, before it is resized. With none, the
    filter sees the image around the window. Either way it is cut off and scaled up at the edge.
    """
    for axis, (span, count) in enumerate(zip(spans, size, strict=True), 1):
        pixels = ops.shape(images)[axis]
        known = all(map(tensors.is_known, (span.start, span.length, pixels, count)))
        if known and span.start == 0 and span.length == pixels == count:
            continue
        shared = not any(len(getattr(v, "shape", ())) for v in (span.start, span.length))
        zoom = (abs(span.length) if shared else tensors.as_float(pixels)) / tensors.as_float(count)
        reach = _reach(interpolation, antialias, zoom)
        # TensorFlow would fold an unused fill into an operation that a GPU lacks for uint8.
        inset = zoom / 2 if interpolation == "nearest" else 0.0
        inside = (
            known
            and span.start + inset >= 0
            and span.start + span.length - inset <= pixels - min(inset, 1e-2)
        )
        images = _resize_axis(
            images,
            span.start,
            span.length,
            axis=axis,
            count=count,
            taps=tensors.to_size(-tensors.floor(_ROUNDING - 2 * reach)),
            shared=shared,
            interpolation=interpolation,
            antialias=antialias,
            fill_mode="nearest" if inside and fill_mode == "constant" else fill_mode,
            fill_value=fill_value,
        )
    return images


def _reach(interpolation: str, antialias: bool, zoom: Scalar) -> Scalar:
    """How far from an output pixel's centre an input pixel's centre has weight."""
    if interpolation == "nearest":
        return 0.5
    if interpolation == "area":
        return (zoom + 1) / 2
    return _RADII[interpolation] * (tensors.maximum(zoom, 1.0) if antialias else 1.0)


def _filter(interpolation: str, distance: Tensor, reach: Scalar) -> Tensor:
    if interpolation == "area":  # the overlap of the two pixels
        return native.maximum(
            native.minimum(reach - distance, tensors.minimum(2 * reach - 1, 1.0)), 0.0
        )
    radius = _RADII[interpolation]
    x = distance * (radius / reach)
    if interpolation == "bilinear":
        inside = 1 - x
    elif interpolation == "bicubic":  # Keys's cubic, with a = -1/2
        inside = native.where(
            x < 1, 1 + x * x * (1.5 * x - 2.5), -0.5 * (x - 1) * (x - 2) * (x - 2)
        )
    else:
        angle = math.pi * native.maximum(x, 1e-6)
        inside = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
    return tensors.fill_where((x >= radius) | (abs(inside) < _ROUNDING), 0.0, inside)


@native.compiled
def _resize_axis(
    images: Tensor,
    start: Scalar,
    length: Scalar,
    *,
    axis: int,
    count: Scalar,
    taps: Scalar,
    shared: bool,
    interpolation: str,
    antialias: bool,
    fill_mode: str | None,
    fill_value: float,
) -> Tensor:
    pixels, outputs = tensors.as_float(ops.shape(images)[axis]), tensors.as_float(count)
    centers = tensors.positions(count)[None, :, None] + 0.5  # (batch or 1, count, taps)
    start, length = (tensors.per_sample(value, centers) for value in (start, length))
    centers = centers * (length / outputs) + start
    # A centre on an edge takes the later pixel, however the product was rounded.
    nearest = ops.floor(centers + tensors.minimum(0.25 / outputs, 1e-3))

    def inside(index: Tensor) -> Tensor:
        return native.to_index(borders.fold(index, pixels, fill_mode or "nearest"))

    def along(values: Tensor) -> Tensor:
        """`(batch or 1, count, ...)`, to multiply what `_gather` gives."""
        return values[..., None, None] if axis == 1 else values[:, None, ..., None]

    if interpolation == "nearest":
        values = _gather(images, inside(nearest[..., 0]), axis, shared)
        if fill_mode != "constant":
            return values
        outside = borders.is_outside(nearest[..., 0], pixels)
        return tensors.fill_where(along(outside), fill_value, values)

    reach = _reach(interpolation, antialias, abs(length) / outputs)
    index = ops.floor(centers - reach + 0.5) + tensors.positions(taps)
    low, high = (0.0, pixels) if fill_mode is None else (start, start + length)
    weights = _filter(interpolation, abs(index + 0.5 - centers), reach)
    weights = tensors.fill_where((index + 0.999 <= low) | (index + 0.001 >= high), 0.0, weights)
    weights = weights / ops.sum(weights, axis=-1, keepdims=True)
    if fill_mode == "constant":
        outside = borders.is_outside(index, pixels)
        share = ops.sum(tensors.fill_where(~outside, 0.0, weights), axis=-1)
        weights = tensors.fill_where(outside, 0.0, weights)
    # 0 times NaN is NaN, so a tap with no weight reads a pixel that counts anyway.
    index = native.materialize(inside(native.where(weights == 0, nearest, index)))
    weights = native.materialize(native.cast(weights, images.dtype))

    def by_gathers(x: Tensor) -> Tensor:
        if not (isinstance(taps, int) and taps <= _MAX_UNROLLED):
            return ops.sum(_gather(x, index, axis, shared) * along(weights), axis=axis + 1)
        terms = (
            _gather(x, index[..., i], axis, shared) * along(weights[..., i]) for i in range(taps)
        )
        return sum(terms, next(terms))

    values = native.sum_taps(images, index, weights, axis, by_gathers)
    if fill_mode == "constant":
        fill = native.cast(tensors.fill_where(share == 0, 0.0, share * fill_value), images.dtype)
        beyond = along(native.amax(abs(weights), axis=-1) == 0)
        values = tensors.fill_where(beyond, fill_value, values + along(fill))
    return native.materialize(values)


def _gather(images: Tensor, index: Tensor, axis: int, shared: bool) -> Tensor:
    """The rows or columns at `index`, `(batch or 1, ...)`, whose axes take the place of `axis`."""
    if shared:
        return native.take(images, index[0], axis)
    batch, height, width, channels = ops.shape(images)
    spare = (1,) * (len(index.shape) - 1)
    if axis == 1:
        first = native.reshape(native.indices(batch) * native.to_index(height), (batch, *spare))
        return native.take(native.reshape(images, (batch * height, width, channels)), first + index)
    first = native.indices(batch * height) * native.to_index(width)
    index = native.reshape(first, (batch, height, *spare)) + index[:, None]
    return native.take(native.reshape(images, (batch * height * width, channels)), index)
