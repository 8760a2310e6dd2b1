"""What a `GeometricLayer.matrix` may return."""

import numbers
from typing import Any, NoReturn

import numpy as np
from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.homography import Homography
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar


def checked(rows: Any, layer: Any, bundle: Bundle) -> Homography:
    """Three rows of three entries, or an array or tensor of `(3, 3)` or `(batch, 3, 3)`."""
    if isinstance(rows, Homography):
        return rows

    def refuse(expected: str, found: Any) -> NoReturn:
        raise ValueError(
            f"`{type(layer).__name__}.matrix` must return {expected}. Received: {found}"
        )

    def entry(value: Any) -> Scalar:
        value = value.item() if isinstance(value, np.ndarray) and not value.ndim else value
        if isinstance(value, numbers.Real):
            return float(value) if arguments.is_number(value) else refuse("finite numbers", value)
        shape = tuple(value.shape) if hasattr(value, "shape") else None
        if shape is None or not (shape == () or tensors.agree(shape, bundle.pixels.shape[:1])):
            found = repr(value) if shape is None else f"an entry of shape {shape}"
            refuse("entries that are each a number, or one for each sample, `(batch,)`", found)
        value = native.cast(value, "float32")
        return value if shape else value + ops.zeros((bundle.count,), "float32")

    if tuple(getattr(rows, "shape", ()))[-2:] == (3, 3):
        rows = [[rows[..., i, j] for j in range(3)] for i in range(3)]
    if not (_is_three(rows) and all(map(_is_three, rows))):
        refuse("three rows of three entries, such as [[1, 0, 0], [0, 1, 0], [0, 0, 1]]", repr(rows))
    entries = tuple(entry(value) for row in rows for value in row)
    if not Homography(entries).may_be_invertible:
        refuse("a matrix that can be inverted, so that targets can follow it", rows)
    return Homography(entries)


def _is_three(items: Any) -> bool:
    return isinstance(items, list | tuple | np.ndarray) and len(items) == 3
