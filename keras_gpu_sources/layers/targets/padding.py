"""Room for more boxes or keypoints, which some samples of a batch have and others do not."""

import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor


def pad(x: Tensor, count: Scalar, value: float) -> Tensor:
    """`x`, with `value` after it along axis 1 until that is `count` long."""
    batch, length, *rest = ops.shape(x)
    if isinstance(count, int) and isinstance(length, int) and count == length:
        return x
    more = ops.broadcast_to(native.constant(value, x), (batch, count - length, *rest))
    return native.concatenate([x, more], 1)


def pad_boxes(entry: Mapping, count: Scalar) -> dict:
    return {key: pad(value, count, -1 if key == "labels" else 0) for key, value in entry.items()}


def pad_keypoints(points: Tensor, count: Scalar) -> Tensor:
    """With invisible points if they have a visibility, and else with NaN."""
    return pad(points, count, math.nan if points.shape[-1] == 2 else 0.0)


def with_count(spec: Any, count: int | None, axis: int) -> Any:
    return keras.KerasTensor((*spec.shape[:axis], count, *spec.shape[axis + 1 :]), spec.dtype)


def with_any_count(specs: Any, *keys: str) -> Any:
    """A layer's output specs, if it has more targets of these kinds in training."""
    for key in keys:
        if isinstance(specs, dict) and specs.get(key) is not None:
            axis = len(specs[data_dict.IMAGES].shape) - 3
            specs[key] = keras.tree.map_structure(
                lambda spec, axis=axis: with_count(spec, None, axis), specs[key]
            )
    return specs
