"""Boxes that come in another number for each image, padded to the most as Keras pads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.ops.tensors import Tensor


def with_dense_boxes(inputs: Any) -> Any:
    """A layer's input with its lists of boxes as tensors. Keras would refuse a list of numbers."""
    if not isinstance(inputs, Mapping) or inputs.get(data_dict.BOXES) is None:
        return inputs
    return {**inputs, data_dict.BOXES: _without_lists(inputs[data_dict.BOXES])}


def with_dense_tensors(inputs: Any) -> Any:
    """A layer's input with TensorFlow's ragged boxes padded, by TensorFlow's operations alone."""
    if not isinstance(inputs, Mapping) or inputs.get(data_dict.BOXES) is None:
        return inputs

    def padded(entry: Mapping) -> dict:
        return {key: dense(key, v) if hasattr(v, "ragged_rank") else v for key, v in entry.items()}

    return {**inputs, data_dict.BOXES: data_dict.map_box_dicts(padded, inputs[data_dict.BOXES])}


def dense(key: str, value: Any) -> Tensor:
    """One entry of a dict of boxes, from a tensor, one of TensorFlow's ragged ones, or a list."""
    padding = -1 if key == "labels" else 0
    if hasattr(value, "ragged_rank"):
        shape = [None] * (len(value.shape) - 1) + [4] if key == "boxes" else None
        return value.to_tensor(default_value=padding, shape=shape)
    return _padded(key, value, padding) if isinstance(value, list | tuple) else value


def _without_lists(entry: Any) -> Any:
    if isinstance(entry, list | tuple):
        return type(entry)(map(_without_lists, entry))
    if not isinstance(entry, Mapping):
        return entry
    lists = [key for key, value in entry.items() if isinstance(value, list | tuple)]
    if "boxes" in lists and "labels" in lists:
        boxes, labels = ([_length(row) for row in entry[key]] for key in ("boxes", "labels"))
        if None not in labels and boxes != labels:
            raise ValueError(
                f"Each box needs a label. Received: {boxes} boxes and {labels} labels an image"
            )
    return {**entry, **{key: dense(key, entry[key]) for key in lists}}


def _length(row: Any) -> int | None:
    shape = (len(row),) if isinstance(row, list | tuple) else tuple(getattr(row, "shape", ()))
    return shape[0] if shape else None


def _padded(key: str, rows: list | tuple, padding: int) -> Tensor:
    tail: tuple = (4,) if key == "boxes" else ()
    try:
        tensors = [_as_tensor(row) for row in rows]
    except (TypeError, ValueError) as error:
        raise ValueError(f'"{key}" must hold numbers, as many for each box. {error}') from error
    # An empty list says nothing of the shape or the dtype of a box.
    filled = [x for x in tensors if 0 not in x.shape]
    dtypes = [x.dtype for x in filled] or ["float32" if tail else "int32"]
    dtype = dtypes[0] if len(set(dtypes)) == 1 else "float32"
    if not tensors:
        return ops.zeros((0, *tail), dtype)
    if filled and len(filled[0].shape) == len(tail):  # the boxes of one image
        return ops.stack([ops.cast(x, dtype) for x in tensors])
    tail = tuple(filled[0].shape[1:]) if filled else tail
    if any(not x.shape or tuple(x.shape[1:]) != tail for x in filled):
        shapes = [tuple(x.shape) for x in tensors]
        raise ValueError(f'"{key}" may differ only in the number of boxes. Received: {shapes}')
    most = max(x.shape[0] for x in tensors)

    def pad(x: Tensor) -> Tensor:
        x = ops.reshape(ops.cast(x, dtype), (x.shape[0], *tail))
        return ops.concatenate([x, ops.full((most - x.shape[0], *tail), padding, dtype)])

    return ops.stack([pad(x) for x in tensors])


def _as_tensor(row: Any) -> Tensor:
    if ops.is_tensor(row):
        return row
    array = np.asarray(row)
    if not isinstance(row, np.ndarray):  # Python's numbers have no dtype
        array = array.astype({"i": "int32", "b": "bool"}.get(array.dtype.kind, "float32"))
    return ops.convert_to_tensor(array)
