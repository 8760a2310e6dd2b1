"""Normal, gamma and beta numbers, in float64."""

import math

from keras_gpu_sources.kernels.random.distributions.functions import (
    deviance,
    exact,
    exp,
    fma,
    log,
    polynomial,
    product,
)
from keras_gpu_sources.kernels.random.distributions.streams import (
    LARGEST_SHAPE,
    SMALLEST_SHAPE,
    Distribution,
    Stream,
    refuser,
    to_uniform,
    words,
)

_SMALLEST, _BELOW_ONE = 2.0**-1022, 1 - 2.0**-53
_TAIL_AREA = 1.2130613194252668  # exp(-knee) / knee

# The inverse normal CDF as three ratios of polynomials: Wichura's AS 241 (1988), good to 1e-16.
_centre_above = polynomial(
    2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987, 13731.69376550946,
    1971.5909503065513, 133.14166789178438, 3.3871328727963665,
)  # fmt: skip
_centre_below = polynomial(
    5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
    5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0,
)  # fmt: skip
_near_above = polynomial(
    0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
    3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835,
)  # fmt: skip
_near_below = polynomial(
    1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
    0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0,
)  # fmt: skip
_far_above = polynomial(
    2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
    0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103,
)  # fmt: skip
_far_below = polynomial(
    2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
    0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0,
)  # fmt: skip

_refuse_gamma, _refuse_beta = refuser(Distribution.GAMMA), refuser(Distribution.BETA)


@exact
def to_normal(word: int) -> float:
    """The inverse CDF at `to_uniform(word)`."""
    u = to_uniform(word) - 0.5
    if abs(u) <= 0.425:
        r = fma(-u, u, 0.180625)
        return u * _centre_above(r) / _centre_below(r)
    r = math.sqrt(-log(0.5 - abs(u)))
    if r <= 5.0:
        z = _near_above(r - 1.6) / _near_below(r - 1.6)
    else:
        z = _far_above(r - 5.0) / _far_below(r - 5.0)
    return math.copysign(z, u)


@exact
def _large_gamma(stream: Stream, shape: float, run: int) -> float:
    """Marsaglia and Tsang's method (2000), for a shape above 1."""
    d = shape - 1 / 3
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        first, second = words(stream, run)
        z, u = to_normal(first), to_uniform(second)
        root, square = fma(c, z, 1.0), z * z
        if root > 0.0:
            x = product(d * root, root * root)
            if u < fma(-0.0331 * square, square, 1.0) or log(u) < fma(0.5, square, -deviance(d, x)):
                return x
        run += 2


@exact
def _small_gamma(stream: Stream, shape: float, run: int) -> float:
    """Ahrens and Dieter's GS (1974), for a shape below 1.

    The hat is a power of x up to a knee, and an exponential from there. Their knee is at 1; this
    one, at 1/2, rejects fewer.
    """
    area, power = fma(shape, _TAIL_AREA, 1.0), 1.0 / shape
    while True:
        first, second = words(stream, run)
        u, v = to_uniform(first), to_uniform(second)
        if u * area <= 1.0:
            twice = exp(log(u * area) * power)
            if v * (4.0 + twice) <= 4.0 - twice or v <= exp(-0.5 * twice):
                return product(0.5, twice)
        else:
            twice = fma(-2.0, log((1.0 - u) * (area * power / _TAIL_AREA)), 1.0)
            if v * fma(1.0 - shape, twice, shape) <= 1.0 or log(v) <= (shape - 1.0) * log(twice):
                return product(0.5, twice)
        run += 2


@exact
def _gamma(stream: Stream, shape: float, run: int) -> float:
    """It takes every other run of the generator, and so leaves room for a second number."""
    if shape > 1.0:
        return _large_gamma(stream, shape, run)
    if shape < 1.0:
        return _small_gamma(stream, shape, run)
    return -log(to_uniform(words(stream, run)[0]))


@exact
def gamma(stream: Stream, shape: float) -> float:
    if not SMALLEST_SHAPE <= shape <= LARGEST_SHAPE:
        _refuse_gamma(stream, shape, 0.0)
        return math.nan
    x = _gamma(stream, shape, 0)
    return x if x > _SMALLEST else _SMALLEST


@exact
def _small_beta(stream: Stream, a: float, b: float) -> tuple[float, float]:
    """Jöhnk's method (1964), for shapes up to 1. It returns his two powers over the larger one.

    Each by itself may be too small for a float64.
    """
    run = 0
    while True:
        first, second = words(stream, run)
        log_x = product(log(to_uniform(first)), 1.0 / a)
        log_y = product(log(to_uniform(second)), 1.0 / b)
        ratio, log_larger = exp(-abs(log_x - log_y)), log_y if log_x < log_y else log_x
        if log_larger < -0.7 or exp(log_larger) * (1.0 + ratio) <= 1.0:  # exp(-0.7) < 1/2
            return (ratio, 1.0) if log_x < log_y else (1.0, ratio)
        run += 1


@exact
def beta(stream: Stream, a: float, b: float) -> float:
    if not (SMALLEST_SHAPE <= a <= LARGEST_SHAPE and SMALLEST_SHAPE <= b <= LARGEST_SHAPE):
        _refuse_beta(stream, a, b)
        return math.nan
    if a <= 1.0 and b <= 1.0:
        x, y = _small_beta(stream, a, b)
    else:
        x, y = _gamma(stream, a, 0), _gamma(stream, b, 1)
    # From the nearer end, so that the numbers next to 1 are as finely spaced as a float64 allows.
    share = (x if x < y else y) / (x + y)
    result = share if x < y else 1.0 - share
    result = result if result > _SMALLEST else _SMALLEST
    return result if result < _BELOW_ONE else _BELOW_ONE
