"""The labels of image files, in each of the label modes."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources import arguments
from keras_gpu_sources.devices.base import copy_to_host, require_dense
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.sources.images.files import EXTENSIONS

MODES = ("int", "categorical", "binary", "raw")
MOST_CLASSES = 2**24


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


def checked(labels: Any, mode: Any, class_names: Any, has_targets: bool) -> tuple[Any, Any]:
    """`labels`, which is None if there are none, and `class_names`."""
    if class_names is not None:
        given = list(class_names) if is_ordered(class_names) else []
        names = [cleaned(name) for name in given if isinstance(name, str)]
        if not names or len(set(names)) < len(given):
            arguments.refuse("class_names", "a list of different strings", class_names)
        class_names = names
    if mode is not None:
        arguments.choice("label_mode", mode, MODES)
    if has_targets:
        if mode != "int" or not (labels is None or isinstance(labels, str)):
            raise ValueError("With `masks` or `boxes`, leave out `labels` and `label_mode`.")
        return None, class_names
    if (mode is None or labels is None) and class_names is not None:
        arguments.refuse("class_names", "None where there are no labels", class_names)
    return None if mode is None else labels, class_names


def cleaned(name: str) -> str:
    """Spaces at the ends, and the two ways to write an accent, make no other class."""
    return unicodedata.normalize("NFC", name).strip()


def order_of(labels: Any) -> list[str] | None:
    """The names of an ordered categorical."""
    dtype = getattr(labels, "dtype", None)
    names = list(dtype.categories) if dtype is not None and getattr(dtype, "ordered", False) else []
    is_named = names and all(isinstance(name, str) for name in names)
    return list(dict.fromkeys(map(cleaned, names))) if is_named else None


def is_ordered(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)


def inferred(counts: dict[str, int], mode: str) -> Labels:
    """For files that are listed class by class."""
    if mode == "raw":
        raise ValueError('label_mode="raw" needs a list of `labels`. Received: labels="inferred"')
    numbers = np.repeat(np.arange(len(counts), dtype="int32"), list(counts.values()))
    return _of_classes(numbers, mode, list(counts))


def given(values: np.ndarray, mode: str, class_names: list[str] | None, paths: list[str]) -> Labels:
    def require(are_right: Any, expected: str) -> None:
        if not np.all(are_right):
            first = int(np.argmin(are_right))
            raise ValueError(
                f"Each label must be {expected}. Received: {values.tolist()[first]!r}, for the "
                f"file {paths[first]!r}"
            )

    if values.dtype.kind in "OU" and values.ndim == 1:
        files = [isinstance(x, os.PathLike) or str(x).lower().endswith(EXTENSIONS) for x in values]
        require(not all(files), "a class, and no file. For masks, pass `masks=`")
    if mode == "raw":
        outputs.require_numeric("labels", values.dtype)
        require((values == values).reshape(len(values), -1).all(1), "a number. Fill in what is NaN")
        return Labels(values, mode, class_names)
    if values.ndim != 1:
        raise ValueError(
            f'With label_mode="{mode}" a label is one integer or name. For arrays, pass '
            f'label_mode="raw". Received: labels of shape {values.shape}'
        )
    if values.dtype.kind not in "biuf":
        names = values.tolist()
        expected = "a string, or each one an integer"
        require([isinstance(name, str | int) for name in names], expected)
        require([isinstance(name, str) for name in names], expected)
        names = list(map(cleaned, names))
        require(list(map(bool, names)), "a name that is not blank")
        class_names = class_names or _distinct(names)
        places = {name: place for place, name in enumerate(class_names)}
        require([name in places for name in names], "one of `class_names`")
        return _of_classes(np.array([places[name] for name in names], "int32"), mode, class_names)

    with np.errstate(invalid="ignore"):
        numbers = values.astype("int32")
    require(numbers == values, 'an int32 or a name. For other values, pass label_mode="raw"')
    count = len(class_names) if class_names else 2 if mode == "binary" else MOST_CLASSES
    require(
        (numbers >= 0) & (numbers < count),
        f"from 0 to {count - 1}, as its place among the classes. To have other numbers counted as "
        'names, pass them as strings. To keep them, pass label_mode="raw"',
    )
    count = count if mode == "binary" else numbers.max() + 1
    return _of_classes(numbers, mode, class_names or [str(number) for number in range(count)])


def _distinct(names: list[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for name in (distinct := sorted(set(names))):
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise ValueError(
                f"The labels {other!r} and {name!r} differ only in case. Spell them alike, or list "
                "both in `class_names` if they are two classes."
            )
    return distinct


def as_array(labels: Any) -> np.ndarray:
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
    if any(isinstance(entry, str | os.PathLike) for entry in entries):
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
