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

from keras_gpu_sources.kernels.random.samplers import (
    beta,
    binomial,
    bits4,
    categorical,
    exponential,
    gamma,
    integers,
    normal,
    normal4,
    normal64,
    poisson,
    uniform,
    uniform4,
    uniform64,
)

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
