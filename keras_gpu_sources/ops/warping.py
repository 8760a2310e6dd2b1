"""Resampling: reading an image or a volume at computed positions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_gpu_sources.ops import borders, tensors
from keras_gpu_sources.ops.cpu import calling, choice, codes
from keras_gpu_sources.ops.homography import Homography, Mirrors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import PairReader
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

Points = Sequence[Tensor]  # x, y and perhaps z, in pixel edges

_COPIED = (*choice.PIXELS, "bool", "int8", "int16", "uint16", "int32", "int64", "float16")


class Samples(NamedTuple):
    """Which samples a warp treats in which way. Each choice is a boolean for each, or None: all."""

    blended: Tensor | None = None  # the rest take their nearest pixels
    changed: Tensor | None = None  # the rest are those of `others`
    others: Tensor | None = None


def warp(images: Tensor, matrix: Homography, size: Size, **options: Any) -> Tensor:
    """Resample each image through its matrix to `size`. Nearest interpolation takes any dtype.

    The `options` are `interpolation`, `fill_mode` and `fill_value`.
    """
    return _either(images, matrix, size, Samples(), True, options)


def warp_images(
    images: Tensor, matrix: Homography, size: Size, samples: Samples, **options: Any
) -> Tensor:
    """`warp`, for floats or uint8 that stands for floats, and with a choice for each sample."""
    return _either(images, matrix, size, samples, False, options)


def _either(
    images: Tensor,
    matrix: Homography,
    size: Size,
    samples: Samples,
    keeps_dtype: bool,
    options: dict[str, Any],
) -> Tensor:
    shift = matrix.whole_shift if samples.changed is None else None
    if shift is not None and _window_fits(shift[::-1], size, images.shape[1:-1]):
        window = [slice(start, start + side) for start, side in zip(shift[::-1], size, strict=True)]
        return images[(slice(None), *window)]
    kind, blends = type(matrix), options["interpolation"] != "nearest"

    def by_routine(x: Tensor, entries: tuple, samples: Samples) -> Tensor:
        dtype, fill = tensors.dtype_of(x) if keeps_dtype else "float32", options["fill_value"]
        with np.errstate(all="ignore"):  # a fill that is not used need not fit
            bits = np.array(fill).astype(dtype).tobytes().ljust(8, b"\0")
        return calling.run(
            "cpu.warp",
            (ops.shape(x)[0], *size, x.shape[3]),
            x,
            x if samples.changed is None else samples.others,
            codes.MODES.index(options["fill_mode"]),
            float(fill),
            int.from_bytes(bits, "little", signed=True),
            calling.given(samples.changed, 1),
            calling.given(samples.blended, blends),
            *map(calling.given, entries),
            dtype=dtype,
        )

    def portable(x: Tensor, entries: tuple, samples: Samples) -> Tensor:
        if keeps_dtype:
            return _warp_each(x, kind(entries), size, **options)
        return _warp_some(x, kind(entries), size, samples, **options)

    return choice.either(
        by_routine,
        portable,
        images,
        matrix.entries,
        samples,
        size=size,
        dtypes=_COPIED if keeps_dtype and not blends else choice.PIXELS,
        keeps_dtype=keeps_dtype,
        is_random=not matrix.is_one_window,
    )


def _warp_some(
    images: Tensor, matrix: Homography, size: Size, samples: Samples, **options: Any
) -> Tensor:
    images = tensors.as_working(images)
    result = _warp_each(images, matrix, size, **options)
    if samples.blended is not None:
        copied = _warp_each(
            images, matrix, size, interpolation="nearest", fill_mode="nearest", fill_value=0.0
        )
        result = tensors.select(samples.blended, result, copied)
    if samples.changed is not None:
        result = tensors.select(samples.changed, result, tensors.as_working(samples.others))
    if options["interpolation"] == "nearest" or matrix.is_one_window:
        return result
    return native.materialize(result)  # or a compiler would gather again for each later use


def _warp_each(
    images: Tensor,
    matrix: Homography,
    size: Size,
    *,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    def by_gathers(x: Tensor) -> Tensor:
        stacked, known = matrix.split(ops.shape(x)[0])
        return _warp_by_gathers(
            x,
            stacked,
            known=known,
            size=size,
            interpolation=interpolation,
            fill_mode=fill_mode,
            fill_value=fill_value,
        )

    if isinstance(matrix, Mirrors) and interpolation == "nearest" and _can_reverse(images, size):
        # A CPU gathers one pixel at a time. For a GPU, the gather is one kernel fewer.
        return native.by_device(functools.partial(_reversed, matrix=matrix), by_gathers, images)
    if matrix.is_one_window:
        return _resize_window(images, matrix, size, interpolation, fill_mode, fill_value)
    if _suits_a_kernel(interpolation, fill_mode, fill_value):
        return native.warp_bilinear(images, matrix, size, fill_mode, fill_value, by_gathers)
    return by_gathers(images)


def mean_along(images: Tensor, line: Points, count: int, **fill: Any) -> Tensor:
    """The mean of `count` shifts, from minus to plus half of each sample's `(x, y)` in `line`."""
    if count == 1:
        return images
    images, size, total = native.materialize(images), ops.shape(images)[1:3], 0.0
    for i in range(count):
        share = i / (count - 1) - 0.5
        matrix = Homography.affine(shift=(share * line[0], share * line[1]))
        total = total + warp(images, matrix, size, interpolation="bilinear", **fill)
    return native.materialize(total * (1 / count))


def warp_to(
    images: Tensor, points: Points, *, interpolation: str, fill_mode: str, fill_value: float
) -> Tensor:
    """`sample_at`, by the framework's own kernel if it has one."""

    def by_gathers(x: Tensor) -> Tensor:
        values = sample_at(
            x, points, interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value
        )
        return values if interpolation == "nearest" else native.materialize(values)

    if interpolation == "nearest":
        return native.sample_nearest(images, points, fill_mode, fill_value, by_gathers)
    if _suits_a_kernel(interpolation, fill_mode, fill_value):
        return native.sample_bilinear(images, points, fill_mode, fill_value, by_gathers)
    return by_gathers(images)


def _suits_a_kernel(interpolation: str, fill_mode: str, fill_value: float) -> bool:
    # The frameworks' kernels multiply the fill by a share of 0, which only a finite one survives.
    return interpolation == "bilinear" and (fill_mode != "constant" or math.isfinite(fill_value))


def _can_reverse(images: Tensor, size: Size) -> bool:
    """With no compiler, the reversals and choices would take four passes, and a gather one."""
    whole = all(map(tensors.is_known, size)) and tuple(size) == tuple(images.shape[1:-1])
    return whole and native.fuses()


def _reversed(images: Tensor, matrix: Mirrors) -> Tensor:
    for axis, zoom in enumerate(matrix.zooms[::-1], 1):
        if not tensors.is_known(zoom):
            images = tensors.select(zoom < 0, native.flip(images, [axis]), images)
    return images


def _resize_window(
    images: Tensor, matrix: Homography, size: Size, interpolation: str, mode: str, fill: float
) -> Tensor:
    """Rows and then columns. Unlike the frameworks' own warps, this exports to any runtime."""
    inside: Scalar = 1.0
    for axis, (zoom, start) in enumerate(
        zip(matrix.zooms[::-1], matrix.shift[::-1], strict=True), 1
    ):
        centers = (tensors.positions(size[axis - 1]) + 0.5) * zoom + start
        length, along = ops.shape(images)[axis], (-1,) + (1,) * (len(size) + 1 - axis)
        # TensorFlow would fold an unused fill into an operation that a GPU lacks for uint8.
        is_inside = interpolation == "nearest" and _lies_inside(zoom, start, size[axis - 1], length)
        if mode == "constant" and not is_inside:
            middles = ops.floor(centers) + 0.5 if interpolation == "nearest" else centers
            inside = inside * native.reshape(_share_inside(middles, length), along)
        if interpolation == "nearest":
            index = borders.fold(ops.floor(centers), length, mode)
            images = native.take(images, native.to_index(index), axis)
            continue
        first, step, share = _neighbors(centers - 0.5, length, mode)
        before, after = (native.take(images, index, axis) for index in (first, first + step))
        share = native.reshape(native.cast(share, images.dtype), along)
        images = before + (after - before) * share
    if tensors.is_known(inside):
        return images
    if interpolation == "nearest":
        return tensors.fill_where(inside == 0, fill, images)
    return _with_fill(images, inside, fill)


def _lies_inside(zoom: Scalar, start: Scalar, count: Scalar, length: Scalar) -> bool:
    """Whether the centres of `count` output pixels are known to."""
    is_known = all(map(tensors.is_known, (zoom, start, count, length)))
    return is_known and all(0 <= start + zoom * at < length for at in (0.5, count - 0.5))


def _with_fill(values: Tensor, inside: Tensor, fill_value: float) -> Tensor:
    """The edge pixels were read in place of the fill, so they give up its share."""
    inside = native.cast(inside, values.dtype)
    fill = tensors.fill_where(inside == 1, 0.0, (1 - inside) * fill_value)
    return tensors.fill_where(inside == 0, 0.0, values) * inside + fill


@native.compiled
def sample_at(
    images: Tensor,
    points: Points,
    samples: Tensor | None = None,
    *,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    """Read images at pixel-edge positions that broadcast to `(batch, *size)`.

    Each sample reads its own image, or at each position the one that `samples` names.
    """
    batch, *size, channels = ops.shape(images)
    count = functools.reduce(operator.mul, size, batch)
    if tensors.is_known(count) and count >= 2**31:
        raise ValueError(
            "A batch to resample must have fewer than 2**31 pixels. Use smaller batches. "
            f"Received: images.shape={tuple(images.shape)}"
        )
    pixels = native.reshape(images, (count, channels))
    axes = list(zip(points[::-1], size, strict=True))
    lengths = [native.to_index(side) for side in size]

    def row_of_pixels(indices: Sequence[Tensor]) -> Tensor:
        row = samples
        if row is None:
            row = native.indices(batch)[(slice(None),) + (None,) * len(size)]
        for index, length in zip(indices, lengths, strict=True):
            row = row * length + index
        return row

    if interpolation == "nearest":
        axes = [(ops.floor(at), side) for at, side in axes]
        indices = [native.to_index(borders.fold(at, side, fill_mode)) for at, side in axes]
        values = native.take(pixels, row_of_pixels(indices))
        if fill_mode != "constant":
            return values
        outside = functools.reduce(operator.or_, [borders.is_outside(*axis) for axis in axes])
        return tensors.fill_where(outside[..., None], fill_value, values)

    def blend(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
        return a + (b - a) * native.cast(share, images.dtype)[..., None]

    adjacent = fill_mode != "wrap" and tensors.is_known(size[-1]) and size[-1] > 1
    reader = native.pair_reader(pixels) if adjacent else None
    neighbors = [_neighbors(at - 0.5, side, fill_mode) for at, side in axes]
    firsts, steps, shares = map(list, zip(*neighbors, strict=True))
    corner = row_of_pixels(firsts)
    if reader:
        # In the last column the pair starts one pixel earlier, and its second has the whole share.
        back = 1 - steps.pop()
        shares[-1] = shares[-1] + native.cast(back, "float32")
        # The gather's loop is scalar. Stored first, its operands are computed in vectors.
        corner = native.materialize(corner - back)
        steps, shares = (list(map(native.materialize, parts)) for parts in (steps, shares))

    def blend_row(start: Tensor) -> Tensor:
        return blend(native.take(pixels, start), native.take(pixels, start + steps[-1]), shares[-1])

    def blend_row_by_pairs(read_pairs: PairReader, start: Tensor) -> Tensor:
        first, second = read_pairs(start)
        share = native.cast(shares[-1], images.dtype)[..., None]
        return first * (1 - share) + second * share  # unlike `blend`, exact at a share of 1

    read_row = functools.partial(blend_row_by_pairs, reader) if reader else blend_row

    def read(start: Tensor, axis: int) -> Tensor:
        """The blend along `axis` and those after it."""
        if axis == len(size) - 1:
            return read_row(start)
        step = functools.reduce(operator.mul, lengths[axis + 1 :], steps[axis])
        return blend(read(start, axis + 1), read(start + step, axis + 1), shares[axis])

    values = read(corner, 0)
    if fill_mode == "constant":
        inside = functools.reduce(operator.mul, [_share_inside(*axis) for axis in axes])
        values = _with_fill(values, inside[..., None], fill_value)
    return values


def _window_fits(start: tuple, size: tuple, limits: tuple) -> bool:
    if not all(map(tensors.is_known, (*size, *limits))):
        return not any(start)  # a size that is not known is the image's own
    return all(0 <= at <= limit - n for at, n, limit in zip(start, size, limits, strict=True))


def _neighbors(position: Tensor, size: Scalar, fill_mode: str) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: the first pixel to blend, the step to the second, and the second's share."""
    if fill_mode == "wrap":
        whole = ops.floor(position)
        first, second = (borders.fold(whole + i, size, fill_mode) for i in (0, 1))
        return native.to_index(first), native.to_index(second - first), position - whole
    # The other borders are continuous, so one fold serves both pixels.
    position = borders.fold(position, size, fill_mode)
    whole = ops.floor(position)
    first = native.to_index(whole)
    return first, native.clip(native.to_index(size) - 1 - first, 0, 1), position - whole


def _share_inside(position: Tensor, size: Scalar) -> Tensor:
    distance = ops.minimum(position, tensors.as_float(size) - position)
    return native.clip(distance + 0.5, 0.0, 1.0)


@native.compiled
def _warp_by_gathers(
    images: Tensor,
    stacked: Tensor,
    *,
    known: tuple,
    size: tuple,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    points = Homography.join(stacked, known).grid(*size)
    fill = {"fill_mode": fill_mode, "fill_value": fill_value}
    return sample_at(images, points, interpolation=interpolation, **fill)
