"""What lies beyond an image's edge, with SciPy's meanings."""

from keras import ops

from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import (
    Scalar,
    Tensor,
    as_float,
    fill_where,
    maximum,
    positions,
    span,
)


def fold(index: Tensor, size: Scalar, fill_mode: str) -> Tensor:
    """The pixel that stands in for `index`, a float of any size. "wrap" takes whole numbers only.

    For "constant" it is the nearest one, and the caller overwrites it.
    """
    size = as_float(size)
    if fill_mode == "wrap":
        # The half keeps a rounded quotient from landing on the wrong side of a whole number.
        index = index - size * ops.floor((index + 0.5) * (1 / size))
    elif fill_mode == "reflect":
        index = _distance_to_multiple(index + 0.5, 2 * size) - 0.5
    elif fill_mode == "mirror":
        index = _distance_to_multiple(index, maximum(2 * size - 2, 1.0))
    return native.clip(index, 0.0, size - 1)


def is_outside(index: Tensor, size: Scalar) -> Tensor:
    return (index < 0) | (index >= as_float(size))


def strips(
    x: Tensor, axis: int, lengths: tuple[int, int], fill_mode: str, fill_value: float
) -> list[Tensor]:
    """What lies before and after `x` along one axis. It may be longer than the image."""
    size = ops.shape(x)[axis]
    if not native.fuses() and isinstance(size, int) and 0 < min(lengths) <= max(lengths) < size:
        return _strips_by_slices(x, axis, lengths, fill_mode, fill_value)
    found = []
    for start, length in zip((-lengths[0], as_float(size)), lengths, strict=True):
        index = native.to_index(fold(positions(length) + start, size, fill_mode))
        strip = native.take(x, index, axis)
        found.append(_filled(strip, fill_value) if fill_mode == "constant" else strip)
    return found


def _strips_by_slices(
    x: Tensor, axis: int, lengths: tuple[int, int], fill_mode: str, fill_value: float
) -> list[Tensor]:
    """With no compiler, working out the indices would cost a small image more than its filter."""
    (before, after), size = lengths, x.shape[axis]
    if fill_mode == "nearest":
        edges = zip((0, size - 1), lengths, strict=True)
        return [native.concatenate([span(x, axis, at, 1)] * length, axis) for at, length in edges]
    if fill_mode == "wrap":
        return [span(x, axis, size - before, before), span(x, axis, 0, after)]
    edge = int(fill_mode == "mirror")  # which leaves the outermost pixel out
    ends = [span(x, axis, edge, before), span(x, axis, size - edge - after, after)]
    if fill_mode == "constant":
        return [_filled(end, fill_value) for end in ends]
    return [native.flip(end, [axis]) for end in ends]


def _filled(strip: Tensor, value: float) -> Tensor:
    return native.cast(ops.zeros_like(strip), strip.dtype) + value


def pad(
    x: Tensor, axis: int, lengths: tuple[int, int], fill_mode: str, fill_value: float
) -> Tensor:
    if not any(lengths):
        return x
    before, after = strips(x, axis, lengths, fill_mode, fill_value)
    return native.concatenate([before, x, after], axis)


def pad_rows_by_gather(x: Tensor, radius: int, fill_mode: str, fill_value: float) -> Tensor:
    """`pad` for axis 1 of a rank 3 tensor, in a form that XLA merges with what made `x`."""
    size = ops.shape(x)[1]
    index = positions(size + 2 * radius) - radius
    padded = native.take(x, native.to_index(fold(index, size, fill_mode)), 1)
    if fill_mode == "constant":
        return fill_where(is_outside(index, size)[None, :, None], fill_value, padded)
    return padded


def _distance_to_multiple(x: Tensor, period: Scalar) -> Tensor:
    return abs(x - period * ops.floor(x * (1 / period) + 0.5))
