"""Pure image functions, for any Keras backend."""

from keras_gpu_sources.ops.filters import filter2d, gaussian_blur

__all__ = ["filter2d", "gaussian_blur"]


def __dir__() -> list[str]:
    return __all__
