"""Reads an `ArraySource`'s data as arrays: what Keras takes as data, and lists of numbers."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import optree

from keras_gpu_sources.devices.base import (
    Array,
    UnreadableError,
    as_host_array,
    from_python_numbers,
    is_array,
    is_on_gpu,
    require_dense,
)
from keras_gpu_sources.devices.cpu import require_room
from keras_gpu_sources.feed import outputs

IF_TOO_LARGE = (
    "Store the data in a smaller dtype, such as uint8 for images, or load them sample by sample "
    "with a SampleSource, which takes a `transform` too."
)


def read(data: Any) -> outputs.Flat:
    """The arrays in `data`, and their structure. Those that are arrays already are not copied."""
    values, structure = optree.tree_flatten(data, _is_list_of_numbers)
    as_array = functools.partial(_as_array, beside_a_table=any(map(_is_table, values)))
    arrays = outputs.converted(as_array, values, structure)
    return outputs.flatten(structure.unflatten(arrays), "ArraySource was given")


def _is_list_of_numbers(value: Any) -> bool:
    """Judged by the first cell. A list of arrays only groups them, as in Keras."""
    if not isinstance(value, list):
        return False
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, numbers.Number | np.bool_)


def _is_table(value: Any) -> bool:
    return hasattr(type(value), "iloc") and value.ndim == 2


def _as_array(value: Any, beside_a_table: bool) -> Array:
    if isinstance(value, list):
        return _from_list(value)
    if beside_a_table and hasattr(type(value), "iloc"):
        return _from_table(value if _is_table(value) else value.to_frame())
    require_dense(value)
    if not is_array(value) or (hasattr(value, "shape") and is_on_gpu(value)):
        return value
    if hasattr(value, "__dlpack__") and hasattr(value, "shape"):  # in memory already
        return value
    if isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape"):
        require_room(math.prod(value.shape) * value.dtype.itemsize, IF_TOO_LARGE)
    return as_host_array(value)  # now, since its file may be closed before the first batch


def _from_list(values: list[Any]) -> np.ndarray:
    _require_unmasked(values)
    try:
        return from_python_numbers(values)
    except ValueError:
        raise UnreadableError("a list whose rows differ in length. Pad them to one.") from None


def _require_unmasked(values: Sequence[Any]) -> None:
    """NumPy would read the cells of a masked array in a list, or make NaN of them."""
    if not set(map(type, values)) <= {float, int, bool}:
        for value in values:
            if isinstance(value, list | tuple):
                _require_unmasked(value)
            else:
                require_dense(value)


def _from_table(table: Any) -> np.ndarray:
    """One array for all columns. As in Keras, it is `floatx` if any of them is a float."""
    columns = []
    for name, column in table.items():
        values = np.asarray(column)
        if not isinstance(column.dtype, np.dtype) and column.isna().any():
            raise UnreadableError(
                f"a table whose column {name!r} has missing values. Fill them with `fillna`, or "
                "drop their rows."
            )
        if values.dtype.kind not in "biuf":
            raise UnreadableError(
                f"a table whose column {name!r} has the dtype {column.dtype}, which a model cannot "
                "take. Encode it as numbers, or drop it."
            )
        columns.append(values)
    if not columns:
        raise UnreadableError("a table with no columns. Select at least one.")
    dtype = np.result_type(*{values.dtype for values in columns})
    dtype = np.dtype(keras.config.floatx()) if dtype.kind == "f" else dtype
    return np.stack(columns, axis=1, dtype=dtype, casting="unsafe")
