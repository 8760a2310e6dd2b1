"""What this process has compiled before.

Numba keeps a helper as it first compiled it, even when a constant has changed since. A kernel that
is built on such code must not be saved under today's values.
"""

import inspect
import weakref
from typing import Any

from keras_gpu_sources.kernels.cache.fingerprint import Attribute, Fingerprint
from keras_gpu_sources.kernels.numba import extensions

# For each function, class and module of the user's: what it held when it was first compiled in.
_states: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()
# For each device function: the GPU code that it had when it was first met, as a signature gives.
_inherited: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


class History:
    def __init__(self, found: Fingerprint, source: Any, on_gpu: bool) -> None:
        self._now = {}
        for node, tokens in found.nodes.items():
            owner, name = node if isinstance(node, Attribute) else (node, "")
            if extensions.is_users(owner):
                self._now[owner, name] = hash(tuple(tokens))
        helpers = [
            holder
            for holder in found.holders
            if holder is not source and extensions.is_users(getattr(holder, "py_func", len))
        ]
        self._code = {h: _inherited.get(h, _gpu_code(h)) for h in helpers if on_gpu}
        templates = [holder for holder in found.holders if hasattr(holder, "_overload_func")]
        self._unknown = [f for f in _compiled(templates, helpers, on_gpu) if f not in _states]

    def obstacle(self) -> str | None:
        for (owner, name), state in self._now.items():
            first = 0 if owner in self._unknown else _states.get(owner, {}).get(name, state)
            if first == 0:
                return f"`{owner.__name__}` was compiled earlier, perhaps with other values"
            if first != state:
                return f"`{name or owner.__name__}` has changed since it was first compiled"
        return None

    def inherited(self) -> list[list[str]]:
        """Code that the compiler will take as it is, and that so belongs in the key."""
        return list(self._code.values())

    def note(self) -> None:
        """Call it before compiling: a compilation that fails leaves helpers behind too."""
        for (owner, name), state in self._now.items():
            _states.setdefault(owner, {}).setdefault(name, 0 if owner in self._unknown else state)
        _inherited.update(self._code)


def _is_cuda(function: Any) -> bool:
    return type(function).__module__.startswith("numba.cuda")


def _gpu_code(function: Any) -> list[str]:
    if not _is_cuda(function):  # numba-cuda hides its version of an `@njit` function in it
        function = getattr(function, "_CUDATypingContext__dispatcher", None)
    return [result.library.get_llvm_str() for result in getattr(function, "overloads", {}).values()]


def _compiled(templates: list[Any], helpers: list[Any], on_gpu: bool) -> list[Any]:
    """The other functions for which the compiler may take code that it has already."""
    choosers = [t._overload_func for t in templates if getattr(t, "_impl_cache", None)]
    if on_gpu:  # with `@register_jitable`, the user's function is in a closure of Numba's
        closed = [value for f in choosers for value in extensions.closure_of(f).values()]
        return [*choosers, *filter(inspect.isfunction, closed)]
    # The CPU runner makes its own version of a function, unless an overload of Numba's calls it.
    is_exposed = any(extensions.is_users(t._overload_func) for t in templates)
    jitted = [
        h for h in helpers if is_exposed and not _is_cuda(h) and getattr(h, "overloads", None)
    ]
    return [*choosers, *(helper.py_func for helper in jitted)]
