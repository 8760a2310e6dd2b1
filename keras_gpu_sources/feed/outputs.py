"""What a routine may return, and the names that errors give to its parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from keras_gpu_sources.devices.base import Array, UnreadableError, is_array, require_dense

Structure = optree.PyTreeSpec
Flat = tuple[list[Array], Structure]
_PARTS = ("x", "y", "sample_weight")


def is_tuple_of_parts(structure: Structure) -> bool:
    """Whether Keras reads the top level as `(x,)`, `(x, y)` or `(x, y, sample_weight)`."""
    return structure.type is not None and issubclass(structure.type, tuple | list)


def output_names(structure: Structure) -> list[str]:
    """A name for each array, such as `y` or `x['image']`."""
    names = []
    for path in structure.paths():
        head = "x"
        if is_tuple_of_parts(structure):
            head = _PARTS[path[0]] if structure.num_children <= 3 else f"output[{path[0]}]"
            path = path[1:]
        names.append(head + "".join(f"[{key!r}]" for key in path))
    return names


def flatten(result: Any, what: str = "The routine returned") -> Flat:
    """Splits a batch into its arrays and their structure."""
    leaves, structure = optree.tree_flatten(result)
    if not leaves:
        raise TypeError(
            f"{what} {result!r}, which holds no array. It must be `x`, `(x, y)` or "
            "`(x, y, sample_weight)`. Is a `return` missing?"
        )
    for position, leaf in enumerate(leaves):
        if not is_array(leaf):
            converted(require_dense, leaves, structure)
            raise TypeError(
                f"{what} a Python {type(leaf).__name__} as `{output_names(structure)[position]}`, "
                "where an array belongs. Lists, tuples and dicts only group arrays: turn a list of "
                "numbers into an array first, with `batch.xp.asarray` or `numpy.asarray`."
            )
    return leaves, structure


def converted(
    convert: Callable[[Any], Array], values: list[Any], structure: Structure
) -> list[Any]:
    """`convert` of each value. One that cannot be read is refused by its name."""
    arrays: list[Array] = []
    try:
        for value in values:
            arrays.append(convert(value))
    except UnreadableError as error:
        raise TypeError(f"`{output_names(structure)[len(arrays)]}` is {error.what}") from None
    return arrays


def common_rows(arrays: Sequence[Array], structure: Structure, why: str) -> int:
    """The length of each array's first axis. `why` says what needs them to agree."""
    for position, array in enumerate(arrays):
        if not array.ndim or array.shape[0] != arrays[0].shape[0]:
            names = output_names(structure)
            beside = f", and `{names[0]}` {arrays[0].shape}" if position else ""
            raise ValueError(
                f"{why}, so every output needs a first axis of the same length. "
                f"`{names[position]}` has the shape {array.shape}{beside}."
            )
    return arrays[0].shape[0]


def require_numeric(name: str, dtype: np.dtype) -> None:
    plain = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not (plain or dtype.name in ("bfloat16", "complex64", "complex128")):
        raise TypeError(
            f"`{name}` has the dtype {dtype}, which a model cannot take. Convert it to a float, "
            "integer or bool dtype."
        )


class Signature:
    """What must stay the same from step to step: structure, dtypes and numbers of axes."""

    def __init__(self, arrays: Sequence[Array], structure: Structure, step: int) -> None:
        self.structure = structure
        self.names = output_names(structure)
        self._kinds = [(array.dtype, array.ndim) for array in arrays]
        self._step = step
        for name, array in zip(self.names, arrays, strict=True):
            require_numeric(name, array.dtype)

    def check(self, arrays: Sequence[Array], structure: Structure) -> None:
        if structure != self.structure:
            raise ValueError(
                f"The structure of the batch changed. At step {self._step} it was "
                f"{sketch(self.structure)}, and now it is {sketch(structure)}. Return the same "
                "structure at every step."
            )
        for name, array, (dtype, ndim) in zip(self.names, arrays, self._kinds, strict=True):
            if array.dtype != dtype:
                raise TypeError(
                    f"The dtype of `{name}` changed from {dtype} at step {self._step} to "
                    f"{array.dtype}. Return the same dtype at every step."
                )
            if array.ndim != ndim:
                raise ValueError(
                    f"`{name}` had {ndim} axes at step {self._step}, and now has the shape "
                    f"{array.shape}. Lengths may vary from step to step, but not their number."
                )


def sketch(structure: Structure) -> str:
    return str(structure.unflatten([...] * structure.num_leaves)).replace("Ellipsis", "array")
