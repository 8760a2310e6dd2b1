"""Mathematical functions whose last bit depends on no library."""

import math

from keras_gpu_sources.kernels.random.distributions.operations import (
    exact,
    fma,
    from_bits,
    polynomial,
    product,
    to_bits,
)

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN2, _LN2_REST, _LOG2_E = 0.6931471805599453, 2.3190468138462996e-17, 1.4426950408889634
_ROUNDER = 1.5 * 2.0**52  # a sum with this has no fraction, and its low bits are the integer

# log((1 + s) / (1 - s)) = 2s + s**3 * _atanh_rest(s**2), to the last digit for |s| < 0.1716.
_atanh_rest = polynomial(*(2 / power for power in range(21, 1, -2)))
_exp_series = polynomial(*(1 / math.factorial(power) for power in range(13, -1, -1)))
# log(k!) less Stirling's formula is _stirling_rest(1 / k**2) / k, to 1e-16 from k = 16 on.
_stirling_rest = polynomial(1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


@exact
def log(x: float) -> float:
    """For a positive, normal `x`."""
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    return fma(exponent, _LN2, s * fma(square, _atanh_rest(square), 2.0))


@exact
def exp(x: float) -> float:
    """For an `x` of at most 0. It gives 0 in place of a number that is not normal."""
    if x < -708.0:
        return 0.0
    rounded = fma(x, _LOG2_E, _ROUNDER)
    exponent = rounded - _ROUNDER
    r = fma(exponent, -_LN2_REST, fma(exponent, -_LN2, x))
    return from_bits(to_bits(_exp_series(r)) + (to_bits(rounded) << 52))


@exact
def deviance(x: float, mean: float) -> float:
    """x * log(x / mean) + mean - x, with all its digits even where the terms nearly cancel."""
    gap = x - mean
    s = gap / (x + mean)
    if abs(s) < 0.1716:
        square = s * s
        return product(s, fma(x * square, _atanh_rest(square), gap))
    return fma(x, log(x / mean), -gap)


@exact
def poisson_mass(k: float, mean: float) -> tuple[float, float]:
    """Returns (e, w), where the probability of `k` is exp(-e) / sqrt(w).

    This is Loader's saddle-point form (2000). The usual one subtracts numbers of the size of
    k * log(k), and so loses a digit for each power of ten in the mean.
    """
    if k < 16.0:
        factorial = 1.0
        for factor in range(2, int(k) + 1):
            factorial *= factor
        return fma(-k, log(mean), mean), factorial * factorial
    inverse = 1.0 / k
    return fma(inverse, _stirling_rest(inverse * inverse), deviance(k, mean)), 2 * math.pi * k
