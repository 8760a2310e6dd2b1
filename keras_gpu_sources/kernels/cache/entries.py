"""Which kernels are cached, under what key, and when what was compiled may be kept."""

import hashlib
import inspect
import os
import pathlib
import pickle
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import llvmlite
import numba
import numpy as np
from numba.core import entrypoints

from keras_gpu_sources.kernels.cache import store
from keras_gpu_sources.kernels.cache.fingerprint import Attribute, Fingerprint, Uncachable
from keras_gpu_sources.kernels.extensions import is_users

_T = TypeVar("_T")
_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "USING_SVML", "BOUNDSCHECK"),
    *("DEBUGINFO_DEFAULT", "DEBUG_JIT", "EXTEND_VARIABLE_LIFETIMES"),
)

_own: weakref.WeakSet[Any] = weakref.WeakSet()
# For each function, class and module of the user's: what it held when it was first compiled in.
_compiled_as: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()


def _read_package() -> str:
    digest = hashlib.sha256()
    for path in sorted(pathlib.Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_PACKAGE = _read_package()  # now, since an upgrade may replace the files while this process runs


def cached(kernel: _T) -> _T:
    """`cache=True` for the package's own kernels, with which Numba would want to write beside them.

    It goes above `@cuda.jit`.
    """
    _own.add(kernel)
    return kernel


def is_wanted(kernel: Any) -> bool:
    return kernel in _own or type(getattr(kernel, "_cache", None)).__name__ == "CUDACache"


class Entry:
    """One compilation's place in the cache. Make it just before compiling.

    Args:
        source: A kernel, or a plain function of this package's, which is always cached.
        details: All else that the code depends on, such as the arguments' types and the device.
        on_gpu: Whether numba-cuda compiles it.
    """

    def __init__(self, source: Any, details: Any, on_gpu: bool = False) -> None:
        self._function = getattr(source, "py_func", source)
        self._is_wanted = inspect.isfunction(source) or is_wanted(source)
        self._states: dict[tuple[Any, str], int] = {}
        self._key: str | None = None
        try:
            if is_users(self._function):
                entrypoints.init_all()  # installed extensions, which compiling would load
            found = Fingerprint(source, details)
            self._states = _states(found)
            _check_unchanged(self._states, _compiled_elsewhere(found, source, on_gpu))
        except Uncachable as reason:
            self._give_up(reason)
        except Exception as error:  # any object of the user's may fail as it is looked at
            self._give_up(f"what it refers to cannot be read ({error!r})")
        else:
            if self._is_wanted:
                self._key = hashlib.sha256((_toolchain() + found.digest()).encode()).hexdigest()

    def load(self) -> Any:
        data = store.read(self._key) if self._key else None
        try:
            return None if data is None else pickle.loads(data)
        except Exception:  # it names a class that has gone, say
            return None

    def save(self, make_payload: Callable[[], Any]) -> None:
        """Call it after each compilation that succeeds, whether the kernel is cached or not."""
        self.note()
        if self._key:
            try:
                store.write(self._key, cloudpickle.dumps(make_payload()))
            except (Uncachable, pickle.PicklingError) as reason:
                self._give_up(reason)
            except OSError as error:
                self._give_up(f"its folder cannot be written ({error}). Set XDG_CACHE_HOME")

    def note(self) -> None:
        for (owner, name), state in self._states.items():
            _compiled_as.setdefault(owner, {}).setdefault(name, state)

    def _give_up(self, reason: object) -> None:
        if self._is_wanted and is_users(self._function):
            warnings.warn(
                f"Kernel `{self._function.__name__}` has cache=True but is not cached, because "
                f"{reason}. It runs as usual, and compiles at every start.",
                stacklevel=1,
            )


def _states(found: Fingerprint) -> dict[tuple[Any, str], int]:
    states = {}
    for node, tokens in found.nodes.items():
        owner, name = node if isinstance(node, Attribute) else (node, "")
        if is_users(owner):
            states[owner, name] = hash(tuple(tokens))
    return states


def _check_unchanged(states: dict[tuple[Any, str], int], compiled: list[Any]) -> None:
    """Numba keeps a helper as it first compiled it. That code must not go under today's key."""
    for (owner, name), state in states.items():
        if owner in compiled:
            _compiled_as.setdefault(owner, {}).setdefault(name, 0)  # with values that none knows
        first = _compiled_as.get(owner, {}).get(name, state)
        if first == 0:
            raise Uncachable(f"`{owner.__name__}` was compiled earlier, perhaps with other values")
        if first != state:
            raise Uncachable(f"`{name or owner.__name__}` has changed since it was first compiled")


def _compiled_elsewhere(found: Fingerprint, source: Any, on_gpu: bool) -> list[Any]:
    """The functions for which the compiler may reuse code that it has already."""
    templates = [holder for holder in found.holders if hasattr(holder, "_overload_func")]
    compiled = [t._overload_func for t in templates if getattr(t, "_impl_cache", None)]
    for holder in found.holders:
        if holder is source or inspect.isclass(holder):
            continue
        is_cuda = type(holder).__module__.startswith("numba.cuda")
        # numba-cuda hides its version of an `@njit` function in it. The CPU runner makes its own
        # of every function, but for those that an overload calls.
        if on_gpu and not is_cuda:
            holder = getattr(holder, "_CUDATypingContext__dispatcher", None)
        if getattr(holder, "overloads", None) and (on_gpu or (templates and not is_cuda)):
            compiled.append(holder.py_func)
    return compiled


def _toolchain() -> str:
    settings = [getattr(numba.config, name, None) for name in _SETTINGS]
    variables = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_CUDA"))
    return repr((_PACKAGE, _versions(), settings, variables))


def _versions() -> list[str]:
    modules = numba, llvmlite, np, sys.modules.get("numba_cuda")
    return [sys.version, *(getattr(module, "__version__", "") for module in modules)]
