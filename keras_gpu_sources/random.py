"""Stateless random numbers for kernels: Philox4x32-10.

A value is a function of `(key, row, draw, lane)` alone. Its bits are the same on every device,
for every launch shape and in every release. Different functions are independent of each other,
even with equal arguments.

- `key` comes from `batch.new_key()`.
- `row` is the row within this device's part of the batch, below 2**44. The key adds the offset.
- `draw` numbers the draws within a row, below 2**48.
- `lane` numbers the threads where several share a row, below 2**32.

One call uses one `draw`, however many candidates it rejects. A parameter out of range gives NaN,
or -1 in place of an integer, and `kgs.check` reports it.

The functions can be called from a `@cuda.jit` kernel, an `@njit` function or plain Python.
"""

from typing import Any as _Any

import numba as _numba

from keras_gpu_sources.kernels import philox as _philox
from keras_gpu_sources.kernels.distributions import choices as _choices
from keras_gpu_sources.kernels.distributions import continuous as _continuous
from keras_gpu_sources.kernels.distributions import counts as _counts
from keras_gpu_sources.kernels.distributions import streams as _streams
from keras_gpu_sources.kernels.distributions.operations import real as _real
from keras_gpu_sources.kernels.distributions.operations import whole as _whole
from keras_gpu_sources.kernels.keys import Key as _Key

__all__ = [
    "beta",
    "binomial",
    "bits4",
    "categorical",
    "exponential",
    "gamma",
    "integers",
    "normal",
    "normal4",
    "normal64",
    "poisson",
    "uniform",
    "uniform4",
    "uniform64",
]

_bits4 = _philox.sampler(_philox.Function.BITS4, 4)
_uniform = _philox.sampler(_philox.Function.UNIFORM, 1, _philox.Transforms.uniform)
_normal = _philox.sampler(_philox.Function.NORMAL, 1, _philox.Transforms.normal)
_uniform4 = _philox.sampler(_philox.Function.UNIFORM4, 4, _philox.Transforms.uniform)
_normal4 = _philox.sampler(_philox.Function.NORMAL4, 4, _philox.Transforms.normal)

_uniform64_stream = _streams.opener(_streams.Law.UNIFORM64)
_normal64_stream = _streams.opener(_streams.Law.NORMAL64)
_exponential_stream = _streams.opener(_streams.Law.EXPONENTIAL)
_integers_stream = _streams.opener(_streams.Law.INTEGERS)
_categorical_stream = _streams.opener(_streams.Law.CATEGORICAL)
_poisson_stream = _streams.opener(_streams.Law.POISSON)
_binomial_stream = _streams.opener(_streams.Law.BINOMIAL)
_gamma_stream = _streams.opener(_streams.Law.GAMMA)
_beta_stream = _streams.opener(_streams.Law.BETA)

# A caller's `fastmath` would otherwise be inherited, and be free to change the last bit.
_jit = _numba.njit(fastmath=False, forceinline=True)


@_jit
def uniform(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a float32 that is uniform on (0, 1). It is never 0 or 1.

    Examples:
        >>> def draw(batch):
        ...     key = batch.new_key()
        ...     return np.float32([kgs.random.uniform(key, row, 0) for row in range(batch.size)])
        >>> source = kgs.DeviceSource(draw, batch_size=4, seed=0, device="cpu")
        >>> [round(float(value), 3) for value in source.at(0)]
        [0.915, 0.714, 0.004, 0.632]
    """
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


@_jit
def uniform64(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a float64 that is uniform on (0, 1), in 2**52 steps. It is never 0 or 1."""
    return _streams.to_uniform(_streams.words(_uniform64_stream(key, row, draw, lane), 0)[0])


@_jit
def normal64(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a standard normal float64. The tails reach 8.2 standard deviations."""
    return _continuous.to_normal(_streams.words(_normal64_stream(key, row, draw, lane), 0)[0])


@_jit
def exponential(key: _Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns an exponential float32 of rate 1. It is never 0, and the tail reaches 44."""
    return _streams.to_exponential(_streams.words(_exponential_stream(key, row, draw, lane), 0)[0])


@_jit
def gamma(key: _Key, row: int, draw: int, shape: float, lane: int = 0) -> float:
    """Returns a gamma float64 of scale 1, which is never 0. `shape` is in [1e-300, 1e300]."""
    return _continuous.gamma(_gamma_stream(key, row, draw, lane), _real(shape))


@_jit
def beta(key: _Key, row: int, draw: int, a: float, b: float, lane: int = 0) -> float:
    """Returns a beta float64, which is never 0 or 1. `a` and `b` are in [1e-300, 1e300]."""
    return _continuous.beta(_beta_stream(key, row, draw, lane), _real(a), _real(b))


@_jit
def integers(key: _Key, row: int, draw: int, low: int, high: int, lane: int = 0) -> int:
    """Returns an int64 from `low` to `high - 1`, each with the same probability."""
    return _choices.integers(_integers_stream(key, row, draw, lane), _whole(low), _whole(high))


@_jit
def categorical(key: _Key, row: int, draw: int, weights: _Any, lane: int = 0) -> int:
    """Returns an index of the 1-D array `weights`, with a probability in proportion to its weight.

    The weights need not sum to 1. The cost grows with their number.
    """
    return _choices.categorical(_categorical_stream(key, row, draw, lane), weights)


@_jit
def poisson(key: _Key, row: int, draw: int, rate: float, lane: int = 0) -> int:
    """Returns a Poisson int64. `rate` is in [0, 1e15].

    Examples:
        >>> def draw(batch):
        ...     key, rows = batch.new_key(), range(batch.size)
        ...     return np.float32([kgs.random.poisson(key, row, 0, 4.0) for row in rows])
        >>> x = kgs.DeviceSource(draw, batch_size=4000, seed=0, device="cpu").at(0)
        >>> round(float(keras.ops.mean(x))), round(float(keras.ops.var(x)))
        (4, 4)
    """
    return _counts.poisson(_poisson_stream(key, row, draw, lane), _real(rate))


@_jit
def binomial(key: _Key, row: int, draw: int, n: float, p: float, lane: int = 0) -> int:
    """Returns the successes in `n` trials, as int64. `n` is a whole number in [0, 1e15].

    Examples:
        >>> def draw(batch):
        ...     key, rows = batch.new_key(), range(batch.size)
        ...     return np.float32([kgs.random.binomial(key, row, 0, 100, 0.1) for row in rows])
        >>> x = kgs.DeviceSource(draw, batch_size=4000, seed=0, device="cpu").at(0)
        >>> round(float(keras.ops.mean(x))), round(float(keras.ops.var(x)))
        (10, 9)
    """
    return _counts.binomial(_binomial_stream(key, row, draw, lane), _real(n), _real(p))
