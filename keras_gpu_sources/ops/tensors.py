"""Shapes, layouts and dtypes. Inside `ops/`, images are `(batch, height, width, channels)`."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources.ops import expressions
from keras_gpu_sources.ops.expressions import Expression
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import Scalar, Tensor

Size = tuple[Scalar, ...]  # one entry for each spatial axis: perhaps depth, height and width
NUMBERS = (int, float)


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def is_float(x: Tensor) -> bool:
    return "float" in dtype_of(x)


def is_known(value: Scalar) -> bool:
    return isinstance(value, NUMBERS)


def agree(a: Any, b: Any) -> bool:
    """Whether two shapes can be equal."""
    return len(a) == len(b) and all(
        x == y or not (isinstance(x, int) and isinstance(y, int)) for x, y in zip(a, b, strict=True)
    )


def working_dtype(dtype: str) -> str:
    """Half precision holds too few digits for sums of pixels, so only the result is rounded."""
    return "float64" if dtype == "float64" else "float32"


def as_float(size: Scalar) -> Scalar:
    return float(size) if is_known(size) else native.cast(size, "float32")


def to_size(value: Scalar) -> Scalar:
    """Undo `as_float`."""
    return int(value) if is_known(value) else native.to_index(value)


def ratios(size: Size, other: Size) -> tuple[Scalar, ...]:
    return tuple(as_float(a) / as_float(b) for a, b in zip(size, other, strict=True))


def scaled_side(side: Scalar, scale: Scalar) -> Scalar:
    """The nearest whole number of pixels, and at least one. Halves go up, however rounded."""
    return to_size(maximum(floor(as_float(side) * scale + 0.501), 1.0))


def through_floats(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function` of `x` in full precision, rounded back to the dtype of `x`."""
    dtype = dtype_of(x)
    result = function(native.cast(x, working_dtype(dtype)))
    if "int" in dtype:
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        # float32 would round the largest of a wide dtype up, and so beyond it.
        result = native.clip(ops.round(result), low, high if high < 2**24 else high * (1 - 2**-23))
    return native.cast(result, x.dtype)


def _on_scalars(on_numbers: Callable, operation: int, on_tensors: Callable) -> Callable:
    def function(*values: Scalar) -> Scalar:
        if all(map(is_known, values)):
            return on_numbers(*values)
        if any(isinstance(value, Expression) for value in values):
            return Expression(operation, *values)
        return on_tensors(*values)

    return function


# Each takes numbers, tensors and expressions, as arithmetic does.
minimum = _on_scalars(min, expressions.MINIMUM, native.minimum)
maximum = _on_scalars(max, expressions.MAXIMUM, native.maximum)
floor = _on_scalars(lambda x: float(math.floor(x)), expressions.FLOOR, ops.floor)
sqrt = _on_scalars(math.sqrt, expressions.SQRT, ops.sqrt)
exp = _on_scalars(math.exp, expressions.EXP, ops.exp)
log = _on_scalars(math.log, expressions.LOG, ops.log)
cos = _on_scalars(math.cos, expressions.COS, ops.cos)
sin = _on_scalars(math.sin, expressions.SIN, ops.sin)
where = _on_scalars(lambda flag, a, b: a if flag else b, expressions.WHERE, native.where)


def as_working(images: Tensor) -> Tensor:
    """Images that were left as uint8 for a routine to read, as floats."""
    return images if is_float(images) else native.cast(images, "float32")


def positions(size: Scalar) -> Tensor:
    """`0 .. size - 1` as float32."""
    return native.cast(native.indices(size), "float32")


def per_sample(value: Scalar, like: Tensor) -> Scalar:
    """One number a sample, in the rank and dtype of `like`."""
    if is_known(value):
        return value
    return native.cast(native.reshape(value, (-1,) + (1,) * (len(like.shape) - 1)), like.dtype)


def select(chosen: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    """The samples of `a` where the vector `chosen` is true or None, and elsewhere those of `b`."""
    if chosen is None:
        return a
    return native.where(native.reshape(chosen, (-1,) + (1,) * (len(a.shape) - 1)), a, b)


def fill_where(condition: Tensor, value: float, x: Tensor) -> Tensor:
    """`x`, of any dtype, with `value` where `condition` holds."""
    return native.where(condition, native.constant(value, x), x)


def span(x: Tensor, axis: int, start: Scalar, length: Scalar) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, start + length),)]


def check_rank(shape: Any, spatial_axes: int = 2) -> None:
    if len(shape) - spatial_axes not in (1, 2):
        raise ValueError(
            f"Images must have a channel axis: rank {spatial_axes + 1} for one image, or rank "
            f"{spatial_axes + 2} for a batch. Received: images.shape={tuple(shape)}"
        )


def spatial_slice(data_format: str, spatial_axes: int = 2) -> slice:
    """Where the height and width are in the shape of an image or a batch."""
    first = data_format == "channels_first"
    return slice(-spatial_axes, None) if first else slice(-spatial_axes - 1, -1)


def to_batch(images: Tensor, data_format: str, spatial_axes: int = 2) -> Tensor:
    """One image or a batch, in either layout, as `(batch, *size, channels)`."""
    check_rank(images.shape, spatial_axes)
    if len(images.shape) == spatial_axes + 1:
        images = images[None]
    if data_format == "channels_first":
        images = native.transpose(images, (0, *range(2, spatial_axes + 2), 1))
    return images


def from_batch(images: Tensor, data_format: str, batched: bool) -> Tensor:
    """Undo `to_batch`."""
    if data_format == "channels_first":
        last = len(images.shape) - 1
        images = native.transpose(images, (0, last, *range(1, last)))
    return images if batched else images[0]
