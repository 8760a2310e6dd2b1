"""`cuda.float32x4` and its kin, as named tuples."""

import collections
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic

Vector1 = collections.namedtuple("Vector1", "x")
Vector2 = collections.namedtuple("Vector2", "x y")
Vector3 = collections.namedtuple("Vector3", "x y z")
Vector4 = collections.namedtuple("Vector4", "x y z w")
_CLASSES = Vector1, Vector2, Vector3, Vector4

_INTEGERS = {"char": "b", "short": "h", "int": "i", "long": "l", "longlong": "q"}
_C_NAMES = {
    **_INTEGERS,
    **{f"u{name}": code.upper() for name, code in _INTEGERS.items()},
    "float": "f",
    "double": "d",
}


def _constructor(item: Any, count: int) -> Any:
    result = types.NamedUniTuple(item, count, _CLASSES[count - 1])

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = []
        for kind, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=True
        ):
            if isinstance(kind, types.NamedUniTuple):
                values += cgutils.unpack_tuple(builder, value)
            else:
                values.append(context.cast(builder, value, kind, item))
        return cgutils.pack_array(builder, values)

    def length(kind: Any) -> float:
        if getattr(kind, "instance_class", None) in _CLASSES and kind.dtype == item:
            return len(kind)
        return 1 if isinstance(kind, types.Integer | types.Float | types.Boolean) else np.nan

    @intrinsic
    def make(typing_context: Any, *parts: Any) -> Any:
        if sum(map(length, parts)) != count:
            raise errors.TypingError(
                f"cuda.{item}x{count} takes {count} numbers, some of which may come in vectors of "
                f"{item}. Received: {parts}"
            )
        return result(types.StarArgTuple.from_types(parts)), codegen

    return make


def _constructors() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for alias, code in _C_NAMES.items():
        item = getattr(types, np.dtype(code).name)
        for count in range(1, 5):
            if (name := f"{item}x{count}") not in found:
                found[name] = _constructor(item, count)
            found[f"{alias}{count}"] = found[name]
    return found


CONSTRUCTORS = _constructors()
