"""Which kernels are cached, and under what key."""

import contextlib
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

from keras_gpu_sources.kernels.cache import store
from keras_gpu_sources.kernels.cache.fingerprint import Fingerprint, Uncachable
from keras_gpu_sources.kernels.cache.helpers import CompiledHelpers
from keras_gpu_sources.kernels.numba.extensions import is_users

_T = TypeVar("_T")
_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "USING_SVML", "BOUNDSCHECK"),
    *("DEBUGINFO_DEFAULT", "DEBUG_JIT", "EXTEND_VARIABLE_LIFETIMES"),
)

_own: weakref.WeakSet[Any] = weakref.WeakSet()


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
    """One compilation's place in the cache. For a kernel with no `cache=True` it does nothing.

    Args:
        source: A kernel, or a plain function of this package's, which is always cached.
        details: All else that the code depends on, such as the arguments' types and the device.
        on_gpu: Whether numba-cuda compiles it.
    """

    def __init__(self, source: Any, details: Any, on_gpu: bool = False) -> None:
        self._function = getattr(source, "py_func", source)
        self._key: str | None = None
        if inspect.isfunction(source) or is_wanted(source):
            try:
                fingerprint = Fingerprint(source, details)
                self._helpers = CompiledHelpers(fingerprint, on_gpu)
            except Uncachable as reason:
                self._give_up(reason)
            else:
                text = repr((_toolchain(), fingerprint.digest(), self._helpers.declared_code))
                self._key = hashlib.sha256(text.encode()).hexdigest()

    def load(self) -> Any:
        """What was saved, or None."""
        if data := self._key and store.read(self._key):
            with contextlib.suppress(Exception):  # it names a class that has gone, say
                return pickle.loads(data)
        return None

    def save(self, make_payload: Callable[[], Any]) -> None:
        """Call it right after compiling, under the same hold of the compiler's lock."""
        if self._key:
            self._helpers.record()
            try:
                store.write(self._key, cloudpickle.dumps(make_payload()))
            except (Uncachable, pickle.PicklingError) as reason:
                self._give_up(reason)
            except OSError as error:
                self._give_up(f"its folder cannot be written ({error}). Set XDG_CACHE_HOME")

    def _give_up(self, reason: object) -> None:
        if is_users(self._function):
            warnings.warn(
                f"Kernel `{self._function.__name__}` has cache=True but is not cached, because "
                f"{reason}. It runs as usual, and compiles at every start.",
                stacklevel=1,
            )


def _toolchain() -> str:
    settings = [getattr(numba.config, name, None) for name in _SETTINGS]
    variables = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_CUDA"))
    return repr((_PACKAGE, _versions(), settings, variables))


def _versions() -> list[str]:
    modules = numba, llvmlite, np, sys.modules.get("numba_cuda")
    return [sys.version, *(getattr(module, "__version__", "") for module in modules)]
