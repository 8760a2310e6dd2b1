"""What a routine may return, and the names that errors give to its parts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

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
        if not array.shape or array.shape[0] != arrays[0].shape[0]:
            names = output_names(structure)
            beside = f", and `{names[0]}` {tuple(arrays[0].shape)}" if position else ""
            raise ValueError(
                f"{why}, so every array needs the same number of rows. "
                f"`{names[position]}` has the shape {tuple(array.shape)}{beside}."
            )
    return arrays[0].shape[0]


def require_numeric(name: str, dtype: np.dtype) -> None:
    plain = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not (plain or dtype.name in ("bfloat16", "complex64", "complex128")):
        raise TypeError(
            f"`{name}` has the dtype {dtype}, which a model cannot take. Convert it to a float, "
            "integer or bool dtype."
        )


def require_all_numeric(arrays: Sequence[Array], structure: Structure) -> None:
    for name, array in zip(output_names(structure), arrays, strict=True):
        if isinstance(array.dtype, np.dtype):
            require_numeric(name, array.dtype)


class Layout(NamedTuple):
    """What several batches or samples must have in common. A length of None may vary."""

    structure: Structure
    kinds: list[tuple[tuple, np.dtype]]  # each array's shape and dtype
    whose: str  # such as "step 3" or "item 7"

    @classmethod
    def of(cls, arrays: Sequence[Array], structure: Structure, whose: str, free: int = 0) -> Self:
        """The lengths of the first `free` axes may vary."""
        kinds = [((None,) * min(free, a.ndim) + a.shape[free:], a.dtype) for a in arrays]
        return cls(structure, kinds, whose)

    def require_same(self, other: Self, remedy: str) -> None:
        def refuse(what: str, own: Any, others: Any) -> NoReturn:
            raise ValueError(
                f"The {what} differs: {self.whose} gives {own}, and {other.whose} gives {others}. "
                f"{remedy}"
            )

        if other.structure != self.structure:
            refuse("structure", sketch(self.structure), sketch(other.structure))
        if other.kinds != self.kinds:
            for name, *both in zip(
                output_names(self.structure), self.kinds, other.kinds, strict=True
            ):
                for what, own, others in zip(("shape", "dtype"), *both, strict=True):
                    if own != others:
                        refuse(f"{what} of `{name}`", own, others)


def sketch(structure: Structure) -> str:
    return str(structure.unflatten([...] * structure.num_leaves)).replace("Ellipsis", "array")
