"""A user's `@overload`s, chosen as a GPU chooses them. Numba's CPU target would take others."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from keras_gpu_sources.kernels.numba import extensions

# numba-cuda keeps a registry of its own beside Numba's.
_REGISTRIES = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_ON_GPU, _ON_CPU = ("cuda", "gpu", "generic"), ("cpu", "generic")  # the most specific first

Chooser = Callable[..., Any]  # takes Numba's types, and gives an implementation or None


class Overloads(NamedTuple):
    """A function's overloads, in the order in which each device tries them."""

    name: str
    on_gpu: tuple[Chooser, ...]
    on_cpu: tuple[Chooser, ...]
    prefer_literal: bool


def is_jitable(function: Any) -> bool:
    """Whether what a GPU takes is the function's own body, through `@register_jitable`."""
    templates = _for_targets(function, _ON_GPU)
    return bool(templates) and extensions.is_jitable(templates[0])


def of_user(function: Any) -> Overloads | None:
    """The user's overloads of `function`, unless Numba's CPU target may be left to take them."""
    templates = _templates().get(id(function), [])
    added = {_target(template) for template in templates if not _is_numbas(template)}
    # A function such as `len` has typing besides its overloads, which a substitute would lose.
    if not added or (added == {"generic"} and not extensions.is_users(function)):
        return None
    on_gpu, on_cpu = _choosers(function, _ON_GPU), _choosers(function, _ON_CPU)
    # Even where both devices take one overload, its body may call a function for which they do not.
    if not on_gpu or (on_gpu == on_cpu and not _is_only_overloaded(function, templates)):
        return None
    name = getattr(function, "__name__", str(function))
    return Overloads(name, on_gpu, on_cpu, any(t.prefer_literal for t in templates))


def _is_only_overloaded(function: Any, templates: list[Any]) -> bool:
    """Whether it is the user's, and nothing is lost if only its choosers are carried over."""
    typed = [e for e in extensions.registered() if e.kind == "globals" and e.callee is function]
    return (
        extensions.is_users(function)
        and len(typed) == len(templates)
        and all(t._inline.is_never_inline for t in templates)  # noqa: SLF001
    )


def _choosers(function: Any, targets: tuple[str, ...]) -> tuple[Chooser, ...]:
    return tuple(template._overload_func for template in _for_targets(function, targets))


def _for_targets(function: Any, targets: tuple[str, ...]) -> list[Any]:
    templates = _templates().get(id(function), [])
    return [t for name in targets for t in templates if _target(t) == name]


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
