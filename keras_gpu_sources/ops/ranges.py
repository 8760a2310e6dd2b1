"""Keeping values within a `value_range`, without touching those that never were."""

from keras_gpu_sources.arguments import Range
from keras_gpu_sources.ops.cpu.codes import ROUNDING
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor


def is_inside(images: Tensor, value_range: Range) -> Tensor:
    """For each value. NaN is not."""
    low, high = _widened(value_range)
    return (images >= low) & (images <= high)


def clip(result: Tensor, given: Tensor, value_range: Range) -> Tensor:
    """`result`, clipped where the value that it was made from lay in the range."""
    return where_inside(given, value_range, native.clip(result, *value_range), result)


def where_inside(given: Tensor, value_range: Range, inside: Tensor, outside: Tensor) -> Tensor:
    if native.is_known_within(given, *_widened(value_range)):
        return inside
    return native.where(is_inside(given, value_range), inside, outside)


def _widened(value_range: Range) -> Range:
    low, high = value_range
    margin = ROUNDING * (high - low)
    return low - margin, high + margin
