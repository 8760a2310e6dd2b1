"""The special functions of libdevice that the C library lacks, in float64."""

import math

import numba

_ROOT_PI = math.sqrt(math.pi)
_NEWTON_STEPS = 12  # each start is near enough for half as many


@numba.njit
def sinpi(x: float) -> float:
    """Reduced exactly, so that a whole number gives 0."""
    r = math.remainder(x, 2.0)
    return math.sin(math.pi * (r if abs(r) <= 0.5 else math.copysign(1.0, r) - r))


@numba.njit
def cospi(x: float) -> float:
    r = abs(math.remainder(x, 2.0))
    return math.cos(math.pi * r) if r < 0.25 else math.sin(math.pi * (0.5 - r))


@numba.njit
def erfcx(x: float) -> float:
    if x < -27:
        return math.inf
    if x < 25:
        head = math.floor(x * 65536) / 65536  # whose square is exact
        return math.exp(head * head) * math.erfc(x) * math.exp((x - head) * (x + head))
    series = 1.0  # the asymptotic one, since `erfc` is about to underflow
    for k in range(15, 0, -2):
        series = 1 - series * k / (2 * x * x)
    return series / x / _ROOT_PI


@numba.njit
def _near_zero(y: float) -> float:
    x = y * _ROOT_PI / 2
    for _ in range(_NEWTON_STEPS):
        x -= (math.erf(x) - y) * math.exp(x * x) * _ROOT_PI / 2
    return x


@numba.njit
def _in_the_tail(q: float) -> float:
    """Solves log(erfc(x)) = log(q). The left side is concave, so Newton's method cannot stray."""
    if q == 0:
        return math.inf
    target = math.log(q)
    x = math.sqrt(-target)
    for _ in range(_NEWTON_STEPS):
        scaled = erfcx(x)
        x += (math.log(scaled) - x * x - target) * scaled * _ROOT_PI / 2
    return x


@numba.njit
def erfinv(y: float) -> float:
    return _near_zero(y) if abs(y) <= 0.5 else math.copysign(_in_the_tail(1 - abs(y)), y)


@numba.njit
def erfcinv(q: float) -> float:
    return _in_the_tail(q) if q < 0.5 else erfinv(1 - q)
