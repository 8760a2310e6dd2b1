"""Our cache in the place of numba-cuda's, which notices only edits of the kernel's own file."""

import weakref
from typing import Any

from keras_gpu_sources.kernels.cache import entries
from keras_gpu_sources.kernels.cache.fingerprint import Uncachable
from keras_gpu_sources.kernels.numba import signatures
from keras_gpu_sources.kernels.numba.optional_cuda import cuda

_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def attach(dispatcher: Any, kernel: Any, details: Any = None) -> None:
    """Caches `dispatcher` if `kernel` is to be. Its code must follow from that and `details`."""
    dispatcher._cache = _Cache(kernel, details)  # noqa: SLF001 (where numba-cuda looks for it)


def to_launch(kernel: Any) -> Any:
    """The kernel, or with `cache=True` a twin: the user's may hold stale code already."""
    if (twin := _twins.get(kernel)) is not None:
        return twin
    if not entries.is_wanted(kernel):
        return kernel
    twin = type(kernel)(kernel.py_func, targetoptions=dict(kernel.targetoptions))
    attach(twin, kernel)
    if declared := signatures.of(kernel):
        for signature in declared:
            twin.compile(signature.args)
        twin.disable_compile()
        twin._specialized = kernel.specialized  # noqa: SLF001 (as the decorator does)
    return _twins.setdefault(kernel, twin)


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
