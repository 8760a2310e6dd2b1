"""Copies of a `SampleSource`'s items, which workers read after later ones have been fetched."""

import array
import collections
import copy
import dataclasses
import enum
import numbers
import os
import types
import warnings
from typing import Any

import numpy as np

_UNCHANGING = (str, bytes, numbers.Number, types.NoneType, range, slice, enum.Enum, os.PathLike)
_BUFFERS = (bytearray, array.array, set)
# Anything larger is more likely one table that all items refer to than a buffer.
_MOST_BYTES_COPIED = 64 << 20


def _is_read_only(value: Any) -> bool:
    while isinstance(value, np.ndarray) and not value.flags.writeable:
        if value.base is None:
            return True
        value = value.base
    try:
        return not isinstance(value, np.ndarray) and memoryview(value).readonly
    except TypeError:
        return False


class Snapshots:
    """Copies what can be refilled in the items of one reading, and warns where it cannot."""

    def __init__(self) -> None:
        self._previous: Any = None  # the item, if it could not be copied
        self._large: np.ndarray | None = None
        self._has_warned = False

    def take(self, item: Any) -> Any:
        if isinstance(item, _UNCHANGING):
            return item
        result = self._copy(item, {})
        if item is self._previous and hasattr(item, "__dict__"):
            self._warn(f"the same {type(item).__name__} object twice in a row")
        self._previous = item if result is item and not isinstance(item, np.ndarray) else None
        return result

    def _copy(self, value: Any, enclosing: dict[int, Any]) -> Any:
        if isinstance(value, _UNCHANGING) or id(value) in enclosing:
            return value
        if isinstance(value, np.ndarray):
            return self._copy_array(value)
        if isinstance(value, _BUFFERS):
            return copy.copy(value)
        if isinstance(value, memoryview):
            return np.array(value).data
        if hasattr(type(value), "__array__"):  # torch's and pandas's can be written to
            if hasattr(type(value), "clone") and getattr(value, "nbytes", 0) <= _MOST_BYTES_COPIED:
                return value.clone()
            return value.copy() if hasattr(type(value), "iloc") else value
        return self._copy_container(value, enclosing | {id(value): value})

    def _copy_array(self, value: np.ndarray) -> np.ndarray:
        if _is_read_only(value):
            return value
        if value.nbytes <= _MOST_BYTES_COPIED:
            return value.copy(order="K")
        if self._large is not None and np.may_share_memory(value, self._large):
            self._warn("an array of over 64 MiB whose memory it has given before")
        self._large = value
        return value

    def _copy_container(self, value: Any, enclosing: dict[int, Any]) -> Any:
        def inner(entry: Any) -> Any:
            return self._copy(entry, enclosing)

        if type(value) in (tuple, list, collections.deque):
            return type(value)(map(inner, value))
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return type(value)(*map(inner, value))
        if isinstance(value, dict):
            entries = copy.copy(value)
            entries.update({key: inner(entry) for key, entry in value.items()})
            return entries
        if isinstance(value, types.SimpleNamespace):
            names = list(vars(value))
        elif dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            names = [field.name for field in dataclasses.fields(value)]
        else:
            return value  # its identity may matter, or it may hold a file
        record = copy.copy(value)
        for name in names:
            if hasattr(value, name):
                object.__setattr__(record, name, inner(getattr(value, name)))
        return record

    def _warn(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"`items` gave {what}, which SampleSource does not copy. Items are fetched ahead "
                "of the workers, so if it is refilled, samples get a later item's values. Give a "
                "new object each time. A constant array can be made read-only instead.",
                stacklevel=2,
            )
