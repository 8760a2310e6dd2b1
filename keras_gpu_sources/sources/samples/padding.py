"""Pads the samples of a batch to one shape."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import optree

from keras_gpu_sources import arguments
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.sources.samples.making import Sample

_LONGEST = "longest"
_MOST_CELLS = 2**31 - 1  # of one padded array, over a batch


class Padding:
    """`lengths` and `values` follow a sample's structure. An entry serves all that is below it."""

    def __init__(self, lengths: Any, values: Any) -> None:
        for length in optree.tree_leaves(lengths):
            if not isinstance(length, str):
                arguments.whole_number("pad_to", length, limit=_MOST_CELLS + 1)
            elif length != _LONGEST:
                arguments.refuse("pad_to", f'"{_LONGEST}", a length or a structure of them', length)
        if not all(isinstance(value, numbers.Real) for value in optree.tree_leaves(values)):
            arguments.refuse("pad_value", "a number, or a structure of numbers", values)
        if lengths is None and values is not None:
            arguments.refuse("pad_value", "given together with `pad_to`", values)
        self._lengths, self._values = lengths, values
        self.is_on = lengths is not None

    def require_fixed_lengths(self) -> None:
        if _LONGEST in optree.tree_leaves(self._lengths):
            expected = "fixed lengths here, since a process sees only its own rows of a batch"
            arguments.refuse("pad_to", expected, self._lengths)

    def apply(self, samples: list[Sample]) -> None:
        """Replaces the arrays of `samples`, which have one structure."""
        structure = samples[0].structure
        paths = structure.paths()
        for index, (path, name) in enumerate(
            zip(paths, outputs.output_names(structure), strict=True)
        ):
            length = _entry("pad_to", self._lengths, path, paths)
            if length is None:
                continue
            of_boxes = path[-1:] if (*path[:-1], "boxes") in paths else ()
            arrays = _with_typed_empties([sample.arrays[index] for sample in samples], of_boxes)
            if (
                len({(array.ndim, array.dtype) for array in arrays}) == 1
            ):  # or stacking says why not
                shape = _shape(name, length, arrays, samples, of_boxes)
                value = _entry("pad_value", self._values, path, paths)
                if value is None:
                    value = -1 if of_boxes == ("labels",) else 0
                fill = _fill(name, value, arrays[0].dtype) if shape else None
                arrays = [_padded(array, shape, fill) for array in arrays]
            for sample, array in zip(samples, arrays, strict=True):
                sample.arrays[index] = array


def _entry(argument: str, spec: Any, path: tuple, paths: list[tuple]) -> Any:
    """What `spec` says of the array at `path`."""
    for depth, key in enumerate(path):
        if not isinstance(spec, Mapping | tuple | list):
            break
        spec = spec if isinstance(spec, Mapping) else dict(enumerate(spec))
        keys = {other[depth] for other in paths if other[:depth] == path[:depth]}
        if strays := [name for name in spec if name not in keys and spec[name] is not None]:
            raise ValueError(
                f"`{argument}` must follow the structure of a sample, which has "
                f"{sorted(keys, key=str)} at this level. Received: an entry for {strays}"
            )
        spec = spec.get(key)
    return spec


def _with_typed_empties(arrays: list[np.ndarray], of_boxes: tuple) -> list[np.ndarray]:
    """`[]` and `np.array([])` say nothing of a row's shape or dtype."""
    like = next((array for array in arrays if array.shape != (0,)), arrays[0])
    tail = (4,) if of_boxes == ("boxes",) and like.shape == (0,) else like.shape[1:]
    return [np.zeros((0, *tail), like.dtype) if a.shape == (0,) else a for a in arrays]


def _shape(name: str, length: Any, arrays: list, samples: list[Sample], of_boxes: tuple) -> tuple:
    longest = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    if isinstance(length, str):
        # A box with a coordinate too few is a mistake, and a batch with no box has one of padding.
        lengths = [max(size, 1) for size in longest[: 1 if of_boxes else None]]
    else:
        lengths = list(length) if isinstance(length, tuple | list) else [length]
        if len(lengths) > len(longest) or not all(isinstance(n, numbers.Integral) for n in lengths):
            raise ValueError(
                f"`pad_to` must give `{name}`, of shape {arrays[0].shape}, None or lengths for its "
                f"first axes. Received: {length!r}"
            )
    shape = (*lengths, *longest[len(lengths) :])
    for sample, array in zip(samples, arrays, strict=True):
        fits = all(size <= most for size, most in zip(array.shape, lengths, strict=False))
        if not fits or array.shape[len(lengths) :] != shape[len(lengths) :]:
            raise ValueError(
                f"`{name}` cannot be padded to {shape}. Raise or extend `pad_to`, or cut it in "
                f"the function. Received: shape {array.shape} for item {sample.position}"
            )
    if len(samples) * np.prod(shape, dtype=float) > _MOST_CELLS:
        arguments.refuse("pad_to", f"small enough for {_MOST_CELLS} cells in `{name}`", length)
    return shape


def _fill(name: str, value: Any, dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        holds = np.ndim(value) == 0 and low <= value <= high and value % 1 == 0
    else:
        with np.errstate(over="ignore"):
            holds = np.ndim(value) == 0 and np.isinf(np.array(value, dtype)) == np.isinf(value)
    if not holds:
        raise ValueError(
            f"`{name}` is {dtype}, which cannot hold its padding. Cast it in the function, or give "
            f"another `pad_value`. Received: pad_value={value!r}"
        )
    return value


def _padded(array: np.ndarray, shape: tuple, fill: Any) -> np.ndarray:
    if array.shape == shape:
        return array
    result = np.full(shape, fill, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
