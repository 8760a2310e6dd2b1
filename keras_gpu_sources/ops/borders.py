"""What lies beyond an image's edge, with SciPy's meanings."""

from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.ops.tensors import (
    Scalar,
    Tensor,
    as_float,
    maximum,
    positions,
)


def fold(index: Tensor, size: Scalar, fill_mode: str) -> Tensor:
    """The pixel that stands in for `index`, a whole number of any size held as a float.

    For "constant" it is the nearest one, and the caller overwrites it.
    """
    size = as_float(size)
    if fill_mode == "wrap":
        index = _remainder(index, size)
    elif fill_mode == "reflect":
        index = (size - 0.5) - abs(_remainder(index, 2 * size) - (size - 0.5))
    elif fill_mode == "mirror":
        index = (size - 1) - abs(_remainder(index, maximum(2 * size - 2, 1.0)) - (size - 1))
    return native.clip(index, 0.0, size - 1)


def is_outside(index: Tensor, size: Scalar) -> Tensor:
    return (index < 0) | (index >= as_float(size))


def pad(
    x: Tensor, axis: int, before: int, after: int, fill_mode: str, fill_value: float = 0.0
) -> Tensor:
    """Extend one axis. The border may be wider than the image."""
    if before == after == 0:
        return x
    size = ops.shape(x)[axis]

    def border(start: Scalar, length: int) -> Tensor:
        strip = native.take(
            x, native.to_index(fold(positions(length) + start, size, fill_mode)), axis
        )
        return ops.full_like(strip, fill_value) if fill_mode == "constant" else strip

    strips = [border(-before, before)] if before else []
    strips += [x, border(as_float(size), after)] if after else [x]
    return ops.concatenate(strips, axis)


def _remainder(index: Tensor, period: Scalar) -> Tensor:
    # The half keeps a rounded quotient from landing on the wrong side of a whole number.
    return index - period * ops.floor((index + 0.5) * (1 / period))
