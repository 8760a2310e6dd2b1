"""Pure image functions, and `launch` for a kernel of your own, on any Keras backend."""

import importlib as _importlib
import typing as _typing

from keras_gpu_sources.ops.filters import filter2d, gaussian_blur

if _typing.TYPE_CHECKING:
    from keras_gpu_sources.compiled.launching.api import InOut, Out, launch

__all__ = ["InOut", "Out", "filter2d", "gaussian_blur", "launch"]


def _load(name: str) -> object:
    """Launching needs Numba, which the layers do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    api = _importlib.import_module("keras_gpu_sources.compiled.launching.api")
    globals().update(InOut=api.InOut, Out=api.Out, launch=api.launch)
    return globals()[name]


if not _typing.TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
