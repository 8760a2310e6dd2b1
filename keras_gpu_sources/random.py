"""Stateless random numbers for kernels: Philox4x32-10.

A value is a function of `(key, row, draw, lane)` alone. Its bits are the same on every device,
for every launch shape and in every release. Different functions are independent of each other,
even with equal arguments.

- `key` comes from `batch.new_key()`.
- `row` is the row within this device's part of the batch, below 2**44. The key adds the offset.
- `draw` numbers the draws within a row, below 2**48.
- `lane` numbers the threads where several share a row, below 2**32.

The functions can be called from a `@cuda.jit` kernel, an `@njit` function or plain Python.
"""

import numba as _numba

from keras_gpu_sources.kernels import philox as _philox
from keras_gpu_sources.kernels.keys import Key as _Key

__all__ = ["bits4", "normal", "normal4", "uniform", "uniform4"]

_bits4 = _philox.sampler(_philox.Function.BITS4, 4)
_uniform = _philox.sampler(_philox.Function.UNIFORM, 1, _philox.Transforms.uniform)
_normal = _philox.sampler(_philox.Function.NORMAL, 1, _philox.Transforms.normal)
_uniform4 = _philox.sampler(_philox.Function.UNIFORM4, 4, _philox.Transforms.uniform)
_normal4 = _philox.sampler(_philox.Function.NORMAL4, 4, _philox.Transforms.normal)

# A caller's `fastmath` would otherwise be inherited, and be free to change the last bit.
_jit = _numba.njit(fastmath=False, forceinline=True)


@_jit
def uniform(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a float32 that is uniform on (0, 1). It is never 0 or 1."""
    return _uniform(key, row, draw, lane)


@_jit
def normal(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a standard normal float32. The tails reach 6.3 standard deviations."""
    return _normal(key, row, draw, lane)


@_jit
def uniform4(key: _Key, row: int, draw: int, lane: int = 0) -> tuple[float, float, float, float]:
    """Returns four independent values like `uniform`'s, from one run of the generator."""
    return _uniform4(key, row, draw, lane)


@_jit
def normal4(key: _Key, row: int, draw: int, lane: int = 0) -> tuple[float, float, float, float]:
    """Returns four independent values like `normal`'s, from one run of the generator."""
    return _normal4(key, row, draw, lane)


@_jit
def bits4(key: _Key, row: int, draw: int, lane: int = 0) -> tuple[int, int, int, int]:
    """Returns four independent uint32 words."""
    return _bits4(key, row, draw, lane)
