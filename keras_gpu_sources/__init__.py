"""Train Keras models on batches made on the GPU, and augment inside the model."""

import importlib
from typing import Any

from keras_gpu_sources.devices.memory_growth import request_memory_growth as _request_memory_growth

__version__ = "0.1.0"

_WORKER_FLAG = "KERAS_GPU_SOURCES_WORKER"  # set in the processes of a SampleSource

# Names load on first use, so that the layers need no Numba and a sample worker no Keras.
_MODULES = ("callbacks", "layers", "ops", "random")
_HOMES = {
    "ArraySource": "sources.array_source",
    "Augmented": "augmented",
    "Batch": "sources.batch",
    "CheckError": "checking",
    "CudaKernel": "kernels.cuda_c",
    "DeviceSource": "sources.device_source",
    "SampleSource": "sources.sample_source",
    "check": "checking",
    "preview": "previewing",
}
__all__ = [*_HOMES, *_MODULES]

_request_memory_growth()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{name}")
    elif name in _HOMES:
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
