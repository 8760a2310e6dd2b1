"""Resampling: reading an image at computed positions."""

from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.ops import borders, tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.tensors import Scalar, Tensor


def warp(
    images: Tensor,
    matrix: Homography,
    size: tuple[Scalar, Scalar],
    *,
    interpolation: str,
    fill_mode: str,
    fill_value: float,
) -> Tensor:
    """Resample each image through its matrix to `size`. Nearest interpolation takes any dtype."""
    shift = matrix.whole_shift
    if shift is not None:  # only a crop's centre window is known while tracing, and it fits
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

    if interpolation == "bilinear" and not native.fuses():
        return native.warp_bilinear(images, matrix, size, fill_mode, fill_value, by_gathers)
    return by_gathers(images)


@native.kernel
def sample_at(
    images: Tensor, x: Tensor, y: Tensor, *, interpolation: str, fill_mode: str, fill_value: float
) -> Tensor:
    """Read images at pixel-edge positions that broadcast to `(batch, rows, columns)`."""
    batch, height, width, channels = ops.shape(images)
    if all(map(tensors.is_known, (batch, height, width))) and batch * height * width >= 2**31:
        raise ValueError(
            "A batch to resample must have fewer than 2**31 pixels. Use smaller batches. "
            f"Received: images.shape={tuple(images.shape)}"
        )
    pixels = tensors.reshape(images, (batch * height * width, channels))
    first_row = native.indices(batch)[:, None, None] * native.to_index(height)

    def read(rows: list[Tensor], columns: list[Tensor]) -> list[Tensor]:
        starts = [
            (first_row + native.to_index(borders.fold(row, height, fill_mode)))
            * native.to_index(width)
            for row in rows
        ]
        offsets = [native.to_index(borders.fold(column, width, fill_mode)) for column in columns]
        values = [native.take(pixels, start + offset) for start in starts for offset in offsets]
        if fill_mode != "constant":
            return values
        outside = [
            borders.is_outside(row, height) | borders.is_outside(column, width)
            for row in rows
            for column in columns
        ]
        return [
            tensors.fill_where(missing[..., None], fill_value, value)
            for missing, value in zip(outside, values, strict=True)
        ]

    if interpolation == "nearest":
        return read([ops.floor(y)], [ops.floor(x)])[0]
    left, top = ops.floor(x - 0.5), ops.floor(y - 0.5)
    across = native.cast(x - 0.5 - left, images.dtype)[..., None]
    down = native.cast(y - 0.5 - top, images.dtype)[..., None]
    top_left, top_right, bottom_left, bottom_right = read([top, top + 1], [left, left + 1])
    upper = top_left + (top_right - top_left) * across
    lower = bottom_left + (bottom_right - bottom_left) * across
    return upper + (lower - upper) * down


@native.kernel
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
