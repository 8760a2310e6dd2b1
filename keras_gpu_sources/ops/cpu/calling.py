"""Compiles a routine when it is first needed, and calls it: directly, or from an XLA program.

A routine's arguments are its result, a header, and what `run` is given. Each takes six
words. An array has its address, its item size and four lengths. A number has its bits in place
of the item size, and no channels.
"""

import ctypes
import functools
import importlib
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_gpu_sources.ops.cpu.codes import ARGUMENT_WORDS
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.native.interface import Tensor

_FEWEST_VALUES_TO_SHARE = 2**18
_ALIGNMENT = 64


def run(module: str, shape: Sequence[Any], *args: Any, dtype: str = "float32") -> Tensor:
    """The result of the `routine` in this module of `ops`, for tensors, floats and integers."""
    if not native.calls_directly():
        # `compiled` builds on `ops`, and needs Numba, which importing the layers must not.
        api = importlib.import_module("keras_gpu_sources.compiled.launching.tensor_launch")
        words = [_words(arg) if isinstance(arg, int | float) else arg for arg in args]
        return api.run_routine(
            module, _address(module), tuple(shape), dtype, [_header(args), *words]
        )

    out = empty(shape, dtype)
    if out.size:
        arrays = [native.on_host(arg) if keras.ops.is_tensor(arg) else arg for arg in args]
        words = [_words(out), _header(args), *map(_words, arrays)]
        _run_here(module, np.array(words, np.int64), out)
    return native.from_host(out)


def empty(shape: Sequence[int], dtype: str) -> np.ndarray:
    """Aligned, so that TensorFlow takes it with no copy."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def given(value: Any, default: float = 0.0) -> Any:
    """A number or a tensor with one for each sample, in the form that `words.real` reads."""
    value = default if value is None else value
    return float(value) if isinstance(value, int | float) else value


def _header(args: Sequence[Any]) -> tuple[int, ...]:
    """The number of cores, and that of the arguments."""
    import numba

    return 0, native.threads(numba.config.NUMBA_NUM_THREADS), len(args) + 2, 0, 0, 0


def _words(value: Any) -> tuple[int, ...]:
    if isinstance(value, np.ndarray):
        return (value.ctypes.data, value.itemsize, *value.shape, 1, 1, 1, 1)[:ARGUMENT_WORDS]
    bits = value if isinstance(value, int) else struct.unpack("q", struct.pack("d", value))[0]
    return 0, int(bits), 1, 0, 0, 0


def _run_here(module: str, words: np.ndarray, out: np.ndarray) -> None:
    from keras_gpu_sources.kernels.cpu import workers

    function, cores = _function(module), int(words[1, 1])

    def task(plan: np.ndarray) -> int:
        status = ctypes.c_int64()
        function(plan.ctypes.data, words.ctypes.data, ctypes.addressof(status))
        if status.value:
            raise MemoryError(f"No memory is left for the scratch rows of {out.shape[1:]} images.")
        return 1

    workers.share(task, len(out) * cores, cores if out.size >= _FEWEST_VALUES_TO_SHARE else 1)


@functools.cache
def _function(module: str) -> Callable[[int, int, int], int]:
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(_address(module))  # which releases the GIL


@functools.cache
def _address(module: str) -> int:
    from keras_gpu_sources.kernels.cache import machine_code
    from keras_gpu_sources.kernels.cpu import workers

    routine = importlib.import_module(f"keras_gpu_sources.ops.{module}").routine
    return workers.on_fresh_stack(lambda: machine_code.c_function(routine, 3))
