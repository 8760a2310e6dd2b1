"""A user's `@overload`s, chosen as a GPU chooses them. Numba's CPU target would take others."""

import functools
import sys
from collections.abc import Callable
from typing import Any

# numba-cuda keeps a registry of its own beside Numba's.
_REGISTRIES = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_TARGETS = ("cuda", "gpu", "generic")  # the most specific first

Chooser = Callable[..., Any]  # takes Numba's types, and gives an implementation or None


def is_jitable(function: Any) -> bool:
    """Whether all that a GPU has for it is its own body, through `@register_jitable`."""
    choosers = _for_gpu(function)
    return bool(choosers) and "register_jitable" in choosers[0].__qualname__


def choosers_of(function: Any) -> tuple[Chooser, ...]:
    """The user's overloads that a GPU tries, in its order, if the CPU would try any others."""
    templates = _templates().get(id(function), [])
    if all(map(_is_numbas, templates)) or {_target(t) for t in templates} == {"generic"}:
        return ()
    return _for_gpu(function)


def _for_gpu(function: Any) -> tuple[Chooser, ...]:
    templates = _templates().get(id(function), [])
    return tuple(t._overload_func for name in _TARGETS for t in templates if _target(t) == name)


def _target(template: Any) -> str:
    return getattr(template, "metadata", {}).get("target", "generic")


def _is_numbas(template: Any) -> bool:
    return (template._overload_func.__module__ or "numba").partition(".")[0] == "numba"


def _registries() -> list[Any]:
    return [sys.modules[name].builtin_registry for name in _REGISTRIES if name in sys.modules]


def _templates() -> dict[int, list[Any]]:
    """The templates of each function that has overloads, by its id."""
    return _read_registries(sum(len(registry.globals) for registry in _registries()))


@functools.lru_cache(maxsize=1)
def _read_registries(size: int) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for registry in _registries():
        for function, kind in registry.globals:
            templates = [t for t in getattr(kind, "templates", ()) if hasattr(t, "_overload_func")]
            found.setdefault(id(function), []).extend(templates)
    return found
