"""Whether the code that Numba already holds for a kernel's helpers matches the kernel's key.

Numba keeps a helper as it first compiled it, even when a constant has changed since. Such code is
trusted only if it was compiled for a cached kernel, whose fingerprint says from which values.
"""

import weakref
from typing import Any

from numba.core import registry

from keras_gpu_sources.kernels.cache.fingerprint import Fingerprint, Uncachable
from keras_gpu_sources.kernels.numba import signatures

# By `on_gpu`, for each helper: how many versions of it were compiled, and from which nodes.
_records: dict[bool, weakref.WeakKeyDictionary[Any, tuple[int, dict[Any, Any]]]] = {
    on_gpu: weakref.WeakKeyDictionary() for on_gpu in (False, True)
}


class CompiledHelpers:
    """The helpers in a fingerprint. Raises `Uncachable` if the code of one may be stale."""

    def __init__(self, fingerprint: Fingerprint, on_gpu: bool) -> None:
        self._nodes, self._on_gpu = fingerprint.nodes, on_gpu
        self._earlier_nodes: dict[Any, dict[Any, Any]] = {}
        # A signature has a function compiled where it is defined. That code goes into the key.
        self.declared_code: list[str] = []
        for helper, function in fingerprint.helpers.items():
            versions = _versions(helper, on_gpu)
            if versions and signatures.of(helper):
                self.declared_code += [version.library.get_llvm_str() for version in versions]
                continue
            count, nodes = _records[on_gpu].get(helper, (0, {}))
            if len(versions) != count:
                raise Uncachable(
                    f"`{function.__name__}` was compiled earlier for code that is not cached, "
                    "perhaps with other values"
                )
            if any(self._nodes.get(node, then) != then for node, then in nodes.items()):
                raise Uncachable(f"a value has changed since `{function.__name__}` was compiled")
            self._earlier_nodes[helper] = nodes

    def record(self) -> None:
        """Notes the code that has just been compiled."""
        for helper, nodes in self._earlier_nodes.items():
            if count := len(_versions(helper, self._on_gpu)):
                _records[self._on_gpu][helper] = count, nodes | self._nodes


def _versions(helper: Any, on_gpu: bool) -> list[Any]:
    """What Numba has compiled of a dispatcher or a template, for one of the two devices."""
    if isinstance(helper, type):
        cpu = registry.cpu_target.typing_context
        return [key for key in vars(helper)["_impl_cache"] if (key[0] is not cpu) == on_gpu]
    if type(helper).__module__.startswith("numba.cuda") != on_gpu:
        # numba-cuda hides its version of an `@njit` function in it.
        helper = getattr(helper, "_CUDATypingContext__dispatcher", None)
    return list(getattr(helper, "overloads", {}).values())
