"""What users and other packages have taught Numba: overloads, types, lowerings and data models."""

import functools
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types

OWN = __name__.partition(".")[0]
_COMPILERS = ("numba", "numba_cuda", "llvmlite", "numpy")

_TYPING = ("globals", "attributes")
_LOWERING = ("functions", "getattrs", "setattrs", "casts", "constants")
# A module, its registry, and that one's lists. numba-cuda keeps registries beside Numba's.
_LISTS = (
    ("numba.core.typing.templates", "builtin_registry", _TYPING),
    ("numba.core.imputils", "builtin_registry", _LOWERING),
    ("numba.cuda.typing.templates", "builtin_registry", _TYPING),
    ("numba.cuda.core.imputils", "builtin_registry", _LOWERING),
    ("numba.cuda.cudadecl", "registry", _TYPING),
    ("numba.cuda.cudaimpl", "registry", _LOWERING),
)
_TABLES = (
    ("numba.cuda.models", "cuda_data_manager", "_handlers"),
    ("numba.cuda.typing.typeof", "typeof_impl", "registry"),
    ("numba.core.datamodel.registry", "default_manager", "_handlers"),
    ("numba.core.typing.typeof", "typeof_impl", "registry"),
)


class Extension(NamedTuple):
    kind: str  # the name of the list or the table that holds it
    entry: Any
    is_in_cuda_registry: bool
    parts: list[Any]  # the user's functions and classes in it

    @property
    def callee(self) -> Any:
        """The function whose calls it types or lowers, or None."""
        place = {"globals": 0, "functions": 1}.get(self.kind)
        return None if place is None else self.entry[place]

    @property
    def template(self) -> Any:
        """The template that types the calls of `callee`, or None."""
        is_typed = self.kind == "globals" and isinstance(self.entry[1], types.Function)
        return self.entry[1].templates[0] if is_typed else None


def is_jitable(template: Any) -> bool:
    """Whether it comes from `@register_jitable`, and so compiles the function's own body."""
    chooser = getattr(template, "_overload_func", None)
    return "register_jitable" in getattr(chooser, "__qualname__", "")


_read: dict[tuple[str, str], tuple[int, list[Extension]]] = {}


def registered() -> list[Extension]:
    """All that do not come from Numba itself, nor from this package."""
    found = []
    for module, name, kinds in _LISTS:
        for kind in kinds:
            entries = _member(module, name, kind)[:]
            count, known = _read.get((module, kind), (0, []))
            known = [*known, *_of_users(module, kind, entries[count:])]
            _read[module, kind] = len(entries), known
            found += known
    for module, name, kind in _TABLES:
        seen = [extension.entry for extension in found if extension.kind == kind]
        entries = [item for item in dict(_member(module, name, kind)).items() if item not in seen]
        found += _of_users(module, kind, entries)
    return found


def _member(module: str, registry: str, name: str) -> Any:
    return getattr(getattr(sys.modules.get(module), registry, None), name, [])


def _of_users(module: str, kind: str, entries: list[Any]) -> Iterator[Extension]:
    for entry in entries:
        if not _is_derived(kind, entry) and (parts := list(_users_parts(entry, depth=6))):
            yield Extension(kind, entry, module.startswith("numba.cuda."), parts)


def _is_derived(kind: str, entry: Any) -> bool:
    """Whether a compiler made it from another entry, as it does when it first needs that one."""
    if kind in _LOWERING:
        return entry[0] is entry[1] or module_of(entry[0]).endswith("typing.templates")
    return kind == "attributes" and package_of(getattr(entry, "_overload_func", None)) == OWN


def _users_parts(value: Any, depth: int) -> Iterator[Any]:
    """Numba's decorators wrap the user's function in closures and classes of their own."""
    inner: Any = ()
    if isinstance(value, tuple):
        inner = value
    elif isinstance(value, types.Function):
        inner = value.templates
    elif isinstance(value, types.Type):
        inner = [type(value)]
    elif isinstance(value, staticmethod):
        inner = [value.__func__]
    elif inspect.isfunction(value) or inspect.isclass(value):
        if is_users(value):
            yield value
        elif package_of(value) == OWN:
            return
        elif inspect.isfunction(value):
            inner = closure_of(value).values()
        elif "key" in vars(value) and types.Type not in value.__mro__:  # a typing template
            inner = list(vars(value).values())
    if depth:
        for item in inner:
            yield from _users_parts(item, depth - 1)


def closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return found


def module_of(value: Any) -> str:
    if inspect.isfunction(value):  # whose `__module__` may be that of a function which it wraps
        return value.__globals__.get("__name__") or ""
    return value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_users(value: Any) -> bool:
    """Whether a function, class or module is of neither Python, the compilers nor this package."""
    package = package_of(value)
    return package != OWN and package not in _COMPILERS and not _is_standard(package)


@functools.cache
def _is_standard(package: str) -> bool:
    if package not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    # A user may have a signal.py too.
    return not path.endswith(".py") or path.startswith(sysconfig.get_path("stdlib"))
