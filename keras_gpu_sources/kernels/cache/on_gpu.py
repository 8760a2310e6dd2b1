"""Our cache in the place of numba-cuda's, which notices only edits of the kernel's own file."""

import weakref
from typing import Any

from keras_gpu_sources.kernels.cache import entries
from keras_gpu_sources.kernels.cache.fingerprint import Uncachable
from keras_gpu_sources.kernels.numba import signatures
from keras_gpu_sources.kernels.numba.optional_cuda import cuda

_copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def attach(dispatcher: Any, kernel: Any, details: Any = None) -> None:
    """Caches `dispatcher` if `kernel` is to be. Its code must follow from that and `details`."""
    if entries.is_wanted(kernel):
        dispatcher._cache = _Cache(kernel, details)  # noqa: SLF001 (where numba-cuda looks for it)


def to_launch(kernel: Any) -> Any:
    """The kernel, or with `cache=True` a copy: the original may hold stale code already."""
    if (copy := _copies.get(kernel)) is not None:
        return copy
    if not entries.is_wanted(kernel):
        return kernel
    copy = type(kernel)(kernel.py_func, targetoptions=dict(kernel.targetoptions))
    attach(copy, kernel)
    if declared := signatures.of(kernel):
        for signature in declared:
            copy.compile(signature.args)
        copy.disable_compile()
        copy._specialized = kernel.specialized  # noqa: SLF001 (as the decorator does)
    return _copies.setdefault(kernel, copy)


class _Cache:
    """What a dispatcher calls around each compilation, under its compiler's lock."""

    cache_path = None

    def __init__(self, kernel: Any, details: Any) -> None:
        self._kernel, self._details = weakref.ref(kernel), details

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.cuda.cudadrv import driver, nvvm

        tools = nvvm.NVVM().get_version(), driver.driver.get_version()
        capability = tuple(cuda.get_current_device().compute_capability)
        details = self._details, signature, tools, capability
        self._entry = entries.Entry(self._kernel(), details, on_gpu=True)
        return self._entry.load()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        def payload() -> Any:
            if getattr(compiled, "launch_config_sensitive", False):
                raise Uncachable("its code depends on the launch's shape")
            if getattr(compiled.library, "_linking_files", None):
                raise Uncachable("numba-cuda links other files into it, as it does for float16")
            return compiled

        self._entry.save(payload)
