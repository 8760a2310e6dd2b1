"""The functions of `kgs.random`."""

from typing import Any

import numba

from keras_gpu_sources.kernels.random import philox
from keras_gpu_sources.kernels.random.distributions import continuous, counts, streams
from keras_gpu_sources.kernels.random.distributions.functions import real, whole
from keras_gpu_sources.kernels.random.keys import Key

_bits4 = philox.sampler(philox.Function.BITS4, 4)
_uniform = philox.sampler(philox.Function.UNIFORM, 1, philox.Transforms.uniform)
_normal = philox.sampler(philox.Function.NORMAL, 1, philox.Transforms.normal)
_uniform4 = philox.sampler(philox.Function.UNIFORM4, 4, philox.Transforms.uniform)
_normal4 = philox.sampler(philox.Function.NORMAL4, 4, philox.Transforms.normal)

_uniform64_stream = streams.opener(streams.Distribution.UNIFORM64)
_normal64_stream = streams.opener(streams.Distribution.NORMAL64)
_exponential_stream = streams.opener(streams.Distribution.EXPONENTIAL)
_integers_stream = streams.opener(streams.Distribution.INTEGERS)
_categorical_stream = streams.opener(streams.Distribution.CATEGORICAL)
_poisson_stream = streams.opener(streams.Distribution.POISSON)
_binomial_stream = streams.opener(streams.Distribution.BINOMIAL)
_gamma_stream = streams.opener(streams.Distribution.GAMMA)
_beta_stream = streams.opener(streams.Distribution.BETA)

# A caller's `fastmath` would otherwise be inherited, and be free to change the last bit.
_jit = numba.njit(fastmath=False, forceinline=True)


@_jit
def uniform(key: Key, row: int, draw: int, lane: int = 0) -> float:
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
def normal(key: Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a standard normal float32. The tails reach 6.3 standard deviations."""
    return _normal(key, row, draw, lane)


@_jit
def uniform4(key: Key, row: int, draw: int, lane: int = 0) -> tuple[float, float, float, float]:
    """Returns four independent values like `uniform`'s, from one run of the generator."""
    return _uniform4(key, row, draw, lane)


@_jit
def normal4(key: Key, row: int, draw: int, lane: int = 0) -> tuple[float, float, float, float]:
    """Returns four independent values like `normal`'s, from one run of the generator."""
    return _normal4(key, row, draw, lane)


@_jit
def bits4(key: Key, row: int, draw: int, lane: int = 0) -> tuple[int, int, int, int]:
    """Returns four independent uint32 words."""
    return _bits4(key, row, draw, lane)


@_jit
def uniform64(key: Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a float64 that is uniform on (0, 1), in 2**52 steps. It is never 0 or 1."""
    return streams.to_uniform(streams.words(_uniform64_stream(key, row, draw, lane), 0)[0])


@_jit
def normal64(key: Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns a standard normal float64. The tails reach 8.2 standard deviations."""
    return continuous.to_normal(streams.words(_normal64_stream(key, row, draw, lane), 0)[0])


@_jit
def exponential(key: Key, row: int, draw: int, lane: int = 0) -> float:
    """Returns an exponential float32 of rate 1. It is never 0, and the tail reaches 44."""
    return streams.to_exponential(streams.words(_exponential_stream(key, row, draw, lane), 0)[0])


@_jit
def gamma(key: Key, row: int, draw: int, shape: float, lane: int = 0) -> float:
    """Returns a gamma float64 of scale 1, which is never 0. `shape` is in [1e-300, 1e300]."""
    return continuous.gamma(_gamma_stream(key, row, draw, lane), real(shape))


@_jit
def beta(key: Key, row: int, draw: int, a: float, b: float, lane: int = 0) -> float:
    """Returns a beta float64, which is never 0 or 1. `a` and `b` are in [1e-300, 1e300]."""
    return continuous.beta(_beta_stream(key, row, draw, lane), real(a), real(b))


@_jit
def integers(key: Key, row: int, draw: int, low: int, high: int, lane: int = 0) -> int:
    """Returns an int64 from `low` to `high - 1`, each with the same probability."""
    return counts.integers(_integers_stream(key, row, draw, lane), whole(low), whole(high))


@_jit
def categorical(key: Key, row: int, draw: int, weights: Any, lane: int = 0) -> int:
    """Returns an index of the 1-D array `weights`, with a probability in proportion to its weight.

    The weights need not sum to 1. The cost grows with their number.
    """
    return counts.categorical(_categorical_stream(key, row, draw, lane), weights)


@_jit
def poisson(key: Key, row: int, draw: int, rate: float, lane: int = 0) -> int:
    """Returns a Poisson int64. `rate` is in [0, 1e15].

    Examples:
        >>> def draw(batch):
        ...     key, rows = batch.new_key(), range(batch.size)
        ...     return np.float32([kgs.random.poisson(key, row, 0, 4.0) for row in rows])
        >>> x = kgs.DeviceSource(draw, batch_size=4000, seed=0, device="cpu").at(0)
        >>> round(float(keras.ops.mean(x))), round(float(keras.ops.var(x)))
        (4, 4)
    """
    return counts.poisson(_poisson_stream(key, row, draw, lane), real(rate))


@_jit
def binomial(key: Key, row: int, draw: int, n: float, p: float, lane: int = 0) -> int:
    """Returns the successes in `n` trials, as int64. `n` is a whole number in [0, 1e15].

    Examples:
        >>> def draw(batch):
        ...     key, rows = batch.new_key(), range(batch.size)
        ...     return np.float32([kgs.random.binomial(key, row, 0, 100, 0.1) for row in rows])
        >>> x = kgs.DeviceSource(draw, batch_size=4000, seed=0, device="cpu").at(0)
        >>> round(float(keras.ops.mean(x))), round(float(keras.ops.var(x)))
        (10, 9)
    """
    return counts.binomial(_binomial_stream(key, row, draw, lane), real(n), real(p))
