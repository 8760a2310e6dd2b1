"""The labels of image files, in each of the label modes."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import copy_to_host, require_dense
from keras_gpu_sources.feed import outputs

MODES = ("int", "categorical", "binary", "raw")


class Labels(NamedTuple):
    """One value for each file: the number of its class, or with the mode "raw" any array."""

    values: np.ndarray
    mode: str
    class_names: list[str] | None

    def of(self, files: list[int]) -> np.ndarray:
        """The `y` of a batch."""
        values = self.values[files]
        if self.mode == "categorical":
            return np.equal.outer(values, np.arange(len(self.class_names or ()))).astype("float32")
        return values[:, None].astype("float32") if self.mode == "binary" else values


def checked_class_names(value: Any) -> list[str] | None:
    if value is None:
        return None
    names = list(value) if is_ordered(value) else []
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        arguments.refuse("class_names", "a list of different strings", value)
    return list(map(str, names))


def is_ordered(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)


def inferred(counts: dict[str, int], mode: str) -> Labels:
    """For files that are listed class by class."""
    if mode == "raw":
        raise ValueError('label_mode="raw" needs a list of `labels`. Received: labels="inferred"')
    numbers = np.repeat(np.arange(len(counts), dtype="int32"), list(counts.values()))
    return _of_classes(numbers, mode, list(counts))


def given(labels: Any, mode: str, class_names: list[str] | None, paths: list[str]) -> Labels:
    values = _as_array(labels)
    if len(values) != len(paths):
        raise ValueError(
            f"`labels` needs one entry for each of the {len(paths)} files, from {paths[0]!r} to "
            f"{paths[-1]!r}. To pair them yourself, pass a list of paths in place of a folder. "
            f"Received: {len(values)} labels"
        )
    if mode == "raw":
        outputs.require_numeric("labels", values.dtype)
        return Labels(values, mode, class_names)
    if values.ndim != 1:
        raise ValueError(
            f'With label_mode="{mode}" a label is one integer or name. For arrays, pass '
            f'label_mode="raw". Received: labels of shape {values.shape}'
        )

    def require(are_right: Any, expected: str) -> None:
        if not np.all(are_right):
            first = int(np.argmin(are_right))
            raise ValueError(
                f"Each label must be {expected}. Received: {values.tolist()[first]!r}, for the "
                f"file {paths[first]!r}"
            )

    if values.dtype.kind not in "biuf":
        names = values.tolist()
        expected = "a string, or each one an integer"
        require([isinstance(name, str | int) for name in names], expected)
        require([isinstance(name, str) for name in names], expected)
        class_names = class_names or sorted(set(names))
        places = {name: place for place, name in enumerate(class_names)}
        require([name in places for name in names], "one of `class_names`")
        return _of_classes(np.array([places[name] for name in names], "int32"), mode, class_names)

    with np.errstate(invalid="ignore"):
        numbers = values.astype("int32")
    require(numbers == values, 'an int32 or a name. For other values, pass label_mode="raw"')
    is_named = class_names is not None
    class_names = class_names or [str(number) for number in np.unique(numbers)]
    if is_named or mode != "int":
        require(
            (numbers >= 0) & (numbers < len(class_names)),
            f"from 0 to {len(class_names) - 1}, since there are {len(class_names)} classes. "
            "Number them from 0, or list them all in `class_names`",
        )
    return _of_classes(numbers, mode, class_names)


def _as_array(labels: Any) -> np.ndarray:
    require_dense(labels)
    is_array = hasattr(labels, "__array__")
    if not (is_array or is_ordered(labels)) or getattr(labels, "ndim", 1) == 0:
        raise TypeError(
            '`labels` must be "inferred", None, or a list with one label for each file. '
            f"Received: {labels if isinstance(labels, str) else type(labels)!r}"
        )
    if is_array and (values := copy_to_host(labels)).dtype != object:
        is_narrowed = hasattr(labels, "iloc") and values.dtype == np.float64  # as Keras does
        return values.astype("float32" if is_narrowed else values.dtype.newbyteorder("="))
    entries = values.tolist() if is_array else list(labels)
    if any(isinstance(entry, str) for entry in entries):
        return np.array(entries, object)  # or a NaN among names would be the class "nan"
    try:
        values = np.array(entries)
    except ValueError as error:
        raise ValueError(f"All `labels` need the same shape. Received: {error}") from None
    # Python's numbers have no dtype, and 32 bits is what Keras computes in.
    if values.dtype == np.int64 and (values == values.astype("int32")).all():
        return values.astype("int32")
    return values.astype("float32") if values.dtype == np.float64 else values


def _of_classes(numbers: np.ndarray, mode: str, class_names: list[str]) -> Labels:
    if mode == "binary" and len(class_names) != 2:
        raise ValueError(
            'label_mode="binary" needs exactly 2 classes. Name them in `class_names`, or use '
            f'"int". Received: {len(class_names)} classes, from {class_names[0]!r} to '
            f"{class_names[-1]!r}"
        )
    return Labels(numbers, mode, class_names)
