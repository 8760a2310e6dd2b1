"""The one place that chooses between a vector routine and the portable code.

The portable code serves a GPU, a gradient, an export, replicas, and all that no routine covers.
"""

import math
import os
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import optree

from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import Result, Tensor

enabled = (
    sys.platform == "linux"
    and os.environ.get("KGS_CPU_ROUTINES") != "0"
    and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
)

PIXELS = ("uint8", "float32")
_MOST_BYTES = 2**31 - 1  # in one image, whose offsets are int32
_LONGEST_SIDE = 2**22  # positions are float32, with halves


def either(
    routine: Callable[..., Tensor],
    portable: Callable[..., Tensor],
    images: Tensor,
    *args: Any,
    size: Sequence[Any] | None = None,
    dtypes: Collection[str] = PIXELS,
    keeps_dtype: bool = False,
    is_random: bool = False,
) -> Tensor:
    """What both functions give for `(images, *args)`. Neither may read any other tensor.

    Args:
        routine: Calls a vector routine.
        portable: Does the same in `keras.ops`.
        images: `(batch, height, width, channels)`.
        *args: Tensors and plain values, perhaps in tuples.
        size: The result's height and width, by default those of `images`.
        dtypes: Those of `images` that the routine covers.
        keeps_dtype: Whether the result has the dtype of `images`. If not, it is float32.
        is_random: Whether only training comes here, so that no served model does.
    """
    if not (enabled and native.may_use_routines(is_random)):
        return portable(images, *args)
    batch, *sides, channels = images.shape
    size, dtype = sides if size is None else size, keras.backend.standardize_dtype(images.dtype)
    if dtype not in dtypes or not (_fits(sides, channels) and _fits(size, channels)):
        return portable(images, *args)

    given: Any = images, *args
    leaves, structure = optree.tree_flatten(given)
    is_tensor = list(map(keras.ops.is_tensor, leaves))
    plain = [None if flag else leaf for leaf, flag in zip(leaves, is_tensor, strict=True)]

    def of_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call(*tensors: Tensor) -> Tensor:
            rest = iter(tensors)
            return function(*structure.unflatten([next(rest) if x is None else x for x in plain]))

        return call

    tensors = [leaf for leaf, flag in zip(leaves, is_tensor, strict=True) if flag]
    result = Result((batch, *size, channels), dtype if keeps_dtype else "float32")
    return native.choose(of_tensors(routine), of_tensors(portable), tensors, result)


def _fits(sides: Sequence[Any], channels: Any) -> bool:
    """A size that is not known while tracing would be compiled for again and again."""
    lengths = (*sides, channels)
    if len(sides) != 2 or not all(type(n) is int and 0 < n <= _LONGEST_SIDE for n in lengths):
        return False
    return 8 * math.prod(lengths) <= _MOST_BYTES
