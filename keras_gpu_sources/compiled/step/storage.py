"""How the step holds an array whose dtype the framework lacks: as words, along one more axis."""

from typing import Any, NamedTuple

import numpy as np

from keras_gpu_sources.compiled.launching import launcher
from keras_gpu_sources.compiled.step.traced_array import Change
from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.ops.native import native


class Storage(NamedTuple):
    dtype: str
    tail: tuple[int, ...]  # the further axis, if there is one

    @classmethod
    def of(cls, dtype: np.dtype, is_resident: bool = False) -> "Storage":
        is_number = dtype.kind in "biufc" or dtype.name == "bfloat16"
        # TensorFlow would take a GPU's int32 for host memory, if it came from outside the step.
        if is_number and launcher.holds(dtype.name) and not (is_resident and dtype == np.int32):
            return cls(dtype.name, ())
        if dtype.itemsize % 4:
            return cls("uint8", (dtype.itemsize,))
        return cls("uint32", (dtype.itemsize // 4,))

    def view(self, array: Array) -> Array:
        """A C-ordered array of either device, as it is held."""
        return array.reshape(-1).view(self.dtype).reshape(*array.shape, *self.tail)

    def change(self, tensor: Any, change: Change) -> Any:
        kind, argument = change
        if kind == "reshape":
            return native.reshape(tensor, (*argument, *self.tail))
        if kind == "transpose":
            return native.transpose(tensor, (*argument, *(len(argument) for _ in self.tail)))
        return tensor[(*argument, *(slice(None) for _ in self.tail))]


@cached
@cuda.jit
def convert(target: Array, source: Array) -> None:
    """Only a kernel can read what is held as words."""
    i = cuda.grid(1)
    if i < target.shape[0]:
        target[i] = source[i]
