"""Resizing an upright window, one axis at a time, with a filter that can widen as it shrinks.

Each output row is a weighted sum of a few gathered rows. A matrix product would do the same, but
a GPU may compute that in TF32, and one NaN would spoil a whole column.
"""

import math
from typing import Any, NamedTuple

from keras import ops

from keras_gpu_sources.ops import borders, tensors
from keras_gpu_sources.ops.cpu import calling, choice
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

_RADII = {"bilinear": 1, "bicubic": 2, "lanczos3": 3, "lanczos5": 5}
INTERPOLATIONS = ("nearest", *_RADII, "area")

_MAX_UNROLLED = 32  # taps; beyond it the compile time would grow with the shrinking
_ROUNDING = 1e-5  # a weight below this is a zero of the filter


class Span(NamedTuple):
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
    options: dict[str, Any] = {
        "interpolation": interpolation,
        "antialias": antialias,
        "fill_mode": fill_mode,
    }

    def axes(x: Tensor, spans: tuple[Span, ...]) -> list[tuple[Span, _Axis | None]]:
        sides = zip(spans, ops.shape(x)[1:-1], size, strict=True)
        return [(span, _plan(span, pixels, count, **options)) for span, pixels, count in sides]

    def portable(x: Tensor, spans: tuple[Span, ...]) -> Tensor:
        x = x if interpolation == "nearest" else tensors.as_working(x)
        for axis, (span, plan) in enumerate(axes(x, spans), 1):
            x = _resize_axis(x, *span, axis=axis, plan=plan, fill_value=fill_value) if plan else x
        return x

    def routine(x: Tensor, spans: tuple[Span, ...]) -> Tensor:
        tables: list[Tensor] = []
        for (span, plan), count in zip(axes(x, spans), size, strict=True):
            same = tensors.positions(count)[None, :, None]
            tables += _table(*span, plan=plan) if plan else (same, ops.ones_like(same))
        shape = ops.shape(x)[0], *size, x.shape[3]
        return calling.run("cpu.resize", shape, x, *tables, float(fill_value))

    plans = [plan for _, plan in axes(images, spans) if plan]
    if not plans or interpolation == "nearest" or not math.isfinite(fill_value):
        return portable(images, spans)
    is_random = not all(plan.shared for plan in plans)
    return choice.either(routine, portable, images, spans, size=size, is_random=is_random)


class _Axis(NamedTuple):
    """How one axis is resized."""

    pixels: Scalar
    outputs: Scalar
    taps: Scalar
    shared: bool  # whether all samples have one span
    interpolation: str
    antialias: bool
    fill_mode: str | None


def _plan(
    span: Span,
    pixels: Scalar,
    count: Scalar,
    interpolation: str,
    antialias: bool,
    fill_mode: str | None,
) -> _Axis | None:
    """None if the axis stays as it is."""
    known = all(map(tensors.is_known, (span.start, span.length, pixels, count)))
    if known and span.start == 0 and span.length == pixels == count:
        return None
    shared = not any(len(getattr(v, "shape", ())) for v in span)
    zoom = (abs(span.length) if shared else tensors.as_float(pixels)) / tensors.as_float(count)
    taps = tensors.to_size(-tensors.floor(_ROUNDING - 2 * _reach(interpolation, antialias, zoom)))
    # TensorFlow would fold an unused fill into an operation that a GPU lacks for uint8.
    inset = zoom / 2 if interpolation == "nearest" else 0.0
    inside = (
        known
        and span.start + inset >= 0
        and span.start + span.length - inset <= pixels - min(inset, 1e-2)
    )
    fill_mode = "nearest" if inside and fill_mode == "constant" else fill_mode
    return _Axis(pixels, count, taps, shared, interpolation, antialias, fill_mode)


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


def _centers(start: Scalar, length: Scalar, plan: _Axis) -> tuple[Tensor, Tensor]:
    """Where each output lies, and the pixel there. Both `(batch or 1, count, 1)`."""
    outputs = tensors.as_float(plan.outputs)
    centers = tensors.positions(plan.outputs)[None, :, None] + 0.5
    start, length = (tensors.per_sample(value, centers) for value in (start, length))
    centers = centers * (length / outputs) + start
    # A centre on an edge takes the later pixel, however the product was rounded.
    return centers, ops.floor(centers + tensors.minimum(0.25 / outputs, 1e-3))


def _taps(start: Scalar, length: Scalar, plan: _Axis) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels to read and their weights, `(batch or 1, count, taps)`, and the nearest pixels."""
    centers, nearest = _centers(start, length, plan)
    start, length = (tensors.per_sample(value, centers) for value in (start, length))
    zoom = abs(length) / tensors.as_float(plan.outputs)
    reach = _reach(plan.interpolation, plan.antialias, zoom)
    index = ops.floor(centers - reach + 0.5) + tensors.positions(plan.taps)
    whole = 0.0, tensors.as_float(plan.pixels)
    low, high = whole if plan.fill_mode is None else (start, start + length)
    weights = _filter(plan.interpolation, abs(index + 0.5 - centers), reach)
    weights = tensors.fill_where((index + 0.999 <= low) | (index + 0.001 >= high), 0.0, weights)
    return index, weights / ops.sum(weights, axis=-1, keepdims=True), nearest


def _weighty(index: Tensor, weights: Tensor, nearest: Tensor) -> Tensor:
    """0 times NaN is NaN, so a tap with no weight reads a pixel that counts anyway."""
    return native.where(weights == 0, nearest, index)


@native.compiled
def _table(start: Scalar, length: Scalar, *, plan: _Axis) -> tuple[Tensor, Tensor]:
    """For the routine, which takes a pixel outside the image for the fill."""
    index, weights, nearest = _taps(start, length, plan)
    index = _weighty(index, weights, nearest)
    if plan.fill_mode != "constant":
        index = borders.fold(index, plan.pixels, plan.fill_mode or "nearest")
    return index, weights


@native.compiled
def _resize_axis(
    images: Tensor, start: Scalar, length: Scalar, *, axis: int, plan: _Axis, fill_value: float
) -> Tensor:
    pixels, _, taps, shared, interpolation, _, fill_mode = plan

    def inside(index: Tensor) -> Tensor:
        return native.to_index(borders.fold(index, pixels, fill_mode or "nearest"))

    def along(values: Tensor) -> Tensor:
        """`(batch or 1, count, ...)`, to multiply what `_gather` gives."""
        return values[..., None, None] if axis == 1 else values[:, None, ..., None]

    if interpolation == "nearest":
        nearest = _centers(start, length, plan)[1][..., 0]
        values = _gather(images, inside(nearest), axis, shared)
        if fill_mode != "constant":
            return values
        return tensors.fill_where(along(borders.is_outside(nearest, pixels)), fill_value, values)

    index, weights, nearest = _taps(start, length, plan)
    if fill_mode == "constant":
        outside = borders.is_outside(index, pixels)
        share = ops.sum(tensors.fill_where(~outside, 0.0, weights), axis=-1)
        weights = tensors.fill_where(outside, 0.0, weights)
    index = native.materialize(inside(_weighty(index, weights, nearest)))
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
