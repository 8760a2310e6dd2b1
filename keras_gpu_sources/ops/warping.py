"""Resampling: reading an image at computed positions."""

import functools
import math

from keras import ops

from keras_gpu_sources.ops import borders, tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import PairReader
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor


def warp(
    images: Tensor,
    matrix: Homography,
    size: Size,
    *,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    """Resample each image through its matrix to `size`. Nearest interpolation takes any dtype."""
    shift = matrix.whole_shift
    if shift is not None and _window_fits(shift[::-1], size, images.shape[1:3]):
        return images[:, shift[1] : shift[1] + size[0], shift[0] : shift[0] + size[1]]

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

    if fill_mode == "nearest" and matrix.is_one_window:
        return _resize_window(images, matrix, size, interpolation)
    # The frameworks' kernels multiply the fill by a share of 0, which only a finite one survives.
    if interpolation == "bilinear" and (fill_mode != "constant" or math.isfinite(fill_value)):
        return native.warp_bilinear(images, matrix, size, fill_mode, fill_value, by_gathers)
    return by_gathers(images)


def _resize_window(images: Tensor, matrix: Homography, size: Size, interpolation: str) -> Tensor:
    """Rows and then columns. Unlike the frameworks' own warps, this exports to any runtime."""
    zoom_x, _, left, _, zoom_y, top = matrix.entries[:6]
    for axis, zoom, start in ((1, zoom_y, top), (2, zoom_x, left)):
        centers = (tensors.positions(size[axis - 1]) + 0.5) * zoom + start
        length = ops.shape(images)[axis]
        if interpolation == "nearest":
            index = borders.fold(ops.floor(centers), length, "nearest")
            images = native.take(images, native.to_index(index), axis)
            continue
        first, step, share = _neighbors(centers - 0.5, length, "nearest")
        before, after = (native.take(images, index, axis) for index in (first, first + step))
        share = native.reshape(native.cast(share, images.dtype), (-1,) + (1,) * (3 - axis))
        images = before + (after - before) * share
    return images


@native.compiled
def sample_at(
    images: Tensor,
    x: Tensor,
    y: Tensor,
    samples: Tensor | None = None,
    *,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    """Read images at pixel-edge positions that broadcast to `(batch, rows, columns)`.

    Each sample reads its own image, or at each position the one that `samples` names.
    """
    batch, height, width, channels = ops.shape(images)
    if all(map(tensors.is_known, (batch, height, width))) and batch * height * width >= 2**31:
        raise ValueError(
            "A batch to resample must have fewer than 2**31 pixels. Use smaller batches. "
            f"Received: images.shape={tuple(images.shape)}"
        )
    pixels = native.reshape(images, (batch * height * width, channels))
    stride = native.to_index(width)
    samples = native.indices(batch)[:, None, None] if samples is None else samples
    first_row = samples * native.to_index(height)

    if interpolation == "nearest":
        row, column = ops.floor(y), ops.floor(x)
        start = (first_row + native.to_index(borders.fold(row, height, fill_mode))) * stride
        values = native.take(
            pixels, start + native.to_index(borders.fold(column, width, fill_mode))
        )
        if fill_mode != "constant":
            return values
        outside = borders.is_outside(row, height) | borders.is_outside(column, width)
        return tensors.fill_where(outside[..., None], fill_value, values)

    def blend(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
        return a + (b - a) * native.cast(share, images.dtype)[..., None]

    top, to_bottom, down = _neighbors(y - 0.5, height, fill_mode)
    left, to_right, across = _neighbors(x - 0.5, width, fill_mode)
    corner = (first_row + top) * stride + left

    def blend_row(start: Tensor) -> Tensor:
        return blend(native.take(pixels, start), native.take(pixels, start + to_right), across)

    def blend_row_by_pairs(read_pairs: PairReader, start: Tensor) -> Tensor:
        # In the last column the pair starts one pixel earlier, and its second has the whole share.
        back = 1 - to_right
        first, second = read_pairs(start - back)
        share = native.cast(across + native.cast(back, "float32"), images.dtype)[..., None]
        return first * (1 - share) + second * share  # unlike `blend`, exact at a share of 1

    adjacent = fill_mode != "wrap" and tensors.is_known(width) and width > 1
    reader = native.pair_reader(pixels) if adjacent else None
    read = functools.partial(blend_row_by_pairs, reader) if reader else blend_row
    values = blend(read(corner), read(corner + to_bottom * stride), down)
    if fill_mode == "constant":
        # The edge pixels were read in place of the fill, so they give up its share.
        inside = _share_inside(y, height) * _share_inside(x, width)
        inside = native.cast(inside, images.dtype)[..., None]
        fill = tensors.fill_where(inside == 1, 0.0, (1 - inside) * fill_value)
        values = tensors.fill_where(inside == 0, 0.0, values) * inside + fill
    return native.materialize(values)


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
    x, y = Homography.join(stacked, known).grid(*size)
    return sample_at(
        images, x, y, interpolation=interpolation, fill_mode=fill_mode, fill_value=fill_value
    )
