"""Train Keras models on batches made on the GPU, and augment inside the model."""

import contextlib as _contextlib
import importlib as _importlib
import os as _os
import typing as _typing

from keras_gpu_sources.devices.memory_growth import request_memory_growth as _request_memory_growth
from keras_gpu_sources.kernels.numba.versions import prepare_numba_cuda as _prepare_numba_cuda
from keras_gpu_sources.sources import WORKER_FLAG as _WORKER_FLAG

if _typing.TYPE_CHECKING:
    from keras_gpu_sources import callbacks, layers, ops, random
    from keras_gpu_sources.augmented.model import Augmented
    from keras_gpu_sources.augmented.previewing import preview
    from keras_gpu_sources.checking import CheckError, check
    from keras_gpu_sources.feed.batch import Batch
    from keras_gpu_sources.kernels.c.source import CudaKernel
    from keras_gpu_sources.kernels.numba.signatures import allow_signatures
    from keras_gpu_sources.sources.array_source import ArraySource
    from keras_gpu_sources.sources.combined.mixed_source import MixedSource
    from keras_gpu_sources.sources.combined.replay_source import ReplaySource
    from keras_gpu_sources.sources.device_source import DeviceSource
    from keras_gpu_sources.sources.images.image_source import ImageSource
    from keras_gpu_sources.sources.samples.sample_source import SampleSource

__version__ = "0.3.0"
__all__ = [
    "ArraySource",
    "Augmented",
    "Batch",
    "CheckError",
    "CudaKernel",
    "DeviceSource",
    "ImageSource",
    "MixedSource",
    "ReplaySource",
    "SampleSource",
    "allow_signatures",
    "callbacks",
    "check",
    "layers",
    "ops",
    "preview",
    "random",
]

# Names load on first use, so that the layers need no Numba. The rest of `__all__` are modules.
_HOMES = {
    "ArraySource": "sources.array_source",
    "Augmented": "augmented.model",
    "Batch": "feed.batch",
    "CheckError": "checking",
    "CudaKernel": "kernels.c.source",
    "DeviceSource": "sources.device_source",
    "ImageSource": "sources.images.image_source",
    "MixedSource": "sources.combined.mixed_source",
    "ReplaySource": "sources.combined.replay_source",
    "SampleSource": "sources.samples.sample_source",
    "allow_signatures": "kernels.numba.signatures",
    "check": "checking",
    "preview": "augmented.previewing",
}


def _load(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


if not _typing.TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted(__all__)


_request_memory_growth()
_prepare_numba_cuda()

# `load_model` finds only the classes that are registered already. A sample worker does without,
# to stay free of Keras. If no backend is installed, the first use of a name says so.
if _WORKER_FLAG not in _os.environ:
    with _contextlib.suppress(ImportError):
        _load("layers")
        _load("Augmented")
