"""The samplers of integers: Poisson, binomial, and one of a range with equal or given weights.

The first two search from 0 for a small mean, and reject for a large one.
The rejection is Hörmann's transformed one, PTRS and BTRS (both 1993). A uniform u in (-1/2, 1/2),
at the distance `edge` from the nearer end, proposes floor((2a / edge + b) * u + centre). The
density of that proposal, 1 / (a / edge**2 + b), times `cover`, lies above every probability.
"""

import math
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.random.distributions.functions import (
    exact,
    exp,
    fma,
    log,
    poisson_mass,
    product,
    real,
    upper_product,
)
from keras_gpu_sources.kernels.random.distributions.streams import (
    LARGEST_COUNT,
    Distribution,
    Stream,
    refuser,
    to_uniform,
    words,
)

_SMALL_MEAN = 10.0
_LONGEST_SEARCH = 80.0  # beyond which such a mean has less than 1e-40 of its mass
_NEAR_MODE = 16.0  # as many factors of 1e15 as a float64 safely holds

_refuse_poisson, _refuse_binomial = refuser(Distribution.POISSON), refuser(Distribution.BINOMIAL)


@exact
def _search(stream: Stream, u: float, first: float, a: float, b: float, last: float) -> float:
    """Inverts at `u` the CDF of a law with P(0) = first, and P(k) / P(k - 1) = a / k - b."""
    run = 0
    while True:
        k, mass, left = 0.0, first, u - first
        while left > 0.0 and k < last:
            k += 1.0
            ratio = a / k - b
            left = fma(-mass, ratio, left)
            mass *= ratio
        if left <= 0.0:  # else rounding has left the sum of the masses short of 1
            return k
        run += 1
        u = to_uniform(words(stream, run)[0])


@exact
def _propose(stream: Stream, run: int, a: float, b: float, centre: float) -> tuple[float, ...]:
    """Returns the proposal, `edge`, and a uniform number with which to judge it."""
    first, second = words(stream, run)
    u = to_uniform(first) - 0.5
    edge = 0.5 - abs(u)
    proposal = fma((a + a) / edge + b, u, centre)
    if abs(proposal) > 2 * LARGEST_COUNT:  # it would not fit an integer
        proposal = -2 * LARGEST_COUNT
    return float(math.floor(proposal)), edge, to_uniform(second)


@exact
def poisson_hat(rate: float) -> tuple[float, float, float, float]:
    """Returns a, b, `cover`, and the uniform number up to which the middle is sure to pass.

    The paper's hat lies up to 0.6% below some probabilities, and its squeeze as far above others.
    These are 1% higher and 2% lower.
    """
    b = fma(2.53, math.sqrt(rate), 0.931)
    return fma(0.02483, b, -0.059), b, 1.1352 + 1.1442 / (b - 3.4), 0.9091 - 3.55 / (b - 2.0)


@exact
def poisson(stream: Stream, rate: float) -> int:
    if not 0.0 <= rate <= LARGEST_COUNT:
        _refuse_poisson(stream, rate, 0.0)
        return -1
    if rate < _SMALL_MEAN:
        u = to_uniform(words(stream, 0)[0])
        if u <= 1.0 - rate:  # which is less than P(0), and cheaper
            return 0
        return int(_search(stream, u, exp(-rate), rate, 0.0, _LONGEST_SEARCH))

    a, b, cover, sure = poisson_hat(rate)
    mode = float(int(rate))  # added last, so that a large rate takes no digits from the proposal
    run = 0
    while True:
        step, edge, v = _propose(stream, run, a, b, rate - mode + 0.43)
        k = mode + step
        if edge >= 0.07 and v <= sure:
            return int(k)
        if k >= 0.0 and (edge >= 0.013 or v <= edge):
            height = v * cover / (a / (edge * edge) + b)
            exponent, width = poisson_mass(k, rate)
            if log(height * height * width) <= -2.0 * exponent:
                return int(k)
        run += 1


@exact
def _is_below_mass(height: float, k: float, mode: float, n: float, p: float) -> bool:
    """Whether `height` is at most the binomial's P(k) / P(mode)."""
    if abs(k - mode) <= _NEAR_MODE:
        above, below, q = 1.0, 1.0, 1.0 - p
        i, last = (k, mode) if k < mode else (mode, k)
        while i < last:
            above *= (n - i) * p
            i += 1.0
            below *= i * q
        return height * above <= below if k < mode else height * below <= above
    # But for a constant factor, P(k) is the Poisson mass of the hits times that of the misses.
    hits, misses = product(n, p), fma(-n, p, n)
    exponent, square = 0.0, height * height
    for side in range(2):
        mean = misses if side else hits
        own_exponent, own_width = poisson_mass(n - k if side else k, mean)
        mode_exponent, mode_width = poisson_mass(n - mode if side else mode, mean)
        exponent += own_exponent - mode_exponent
        square *= own_width / mode_width
    return log(square) <= -2.0 * exponent


@exact
def binomial_hat(n: float, p: float) -> tuple[float, float, float, float]:
    """As `poisson_hat`, with the probabilities in units of the mode's."""
    deviation = math.sqrt(n * p * (1.0 - p))
    b = fma(2.53, deviation, 1.15)
    a = fma(0.01, p, fma(0.0248, b, -0.0873))
    return a, b, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b


@exact
def _binomial_by_rejection(stream: Stream, n: float, p: float) -> float:
    a, b, cover, sure = binomial_hat(n, p)
    mode = float(int(fma(n, p, p)))
    run = 0
    while True:
        step, edge, v = _propose(stream, run, a, b, fma(n, p, 0.5 - mode))
        k = mode + step
        if edge >= 0.07 and v <= sure:
            return k
        if 0.0 <= k <= n and _is_below_mass(v * cover / (a / (edge * edge) + b), k, mode, n, p):
            return k
        run += 1


@exact
def _binomial_by_search(stream: Stream, n: float, p: float) -> float:
    u, q = to_uniform(words(stream, 0)[0]), 1.0 - p
    if n == 1.0:  # a coin, with no branch to mispredict
        return 1.0 if u > q else 0.0
    if u <= fma(-n, p, 1.0):  # which is less than P(0), and cheaper
        return 0.0
    log_q = log(q) + ((1.0 - q) - p) / q  # with what the rounding of q has lost
    odds, last = p / q, n if n < _LONGEST_SEARCH else _LONGEST_SEARCH
    return _search(stream, u, exp(n * log_q), fma(n, odds, odds), odds, last)


@exact
def binomial(stream: Stream, n: float, p: float) -> int:
    if not (0.0 <= n <= LARGEST_COUNT and 0.0 <= p <= 1.0 and n == int(n)):
        _refuse_binomial(stream, n, p)
        return -1
    rarer = 1.0 - p if p > 0.5 else p
    if n * rarer >= _SMALL_MEAN:
        k = _binomial_by_rejection(stream, n, rarer)
    else:
        k = _binomial_by_search(stream, n, rarer)
    return int(n - k if p > 0.5 else k)


_refuse_integers, _refuse_categorical = (
    refuser(Distribution.INTEGERS),
    refuser(Distribution.CATEGORICAL),
)


@exact
def integers(stream: Stream, low: int, high: int) -> Any:
    """Lemire's method (2019): scales a word, and rejects the few that would favour some results."""
    if low >= high:
        _refuse_integers(stream, low, high)
        return -1
    count, run = np.uint64(high) - np.uint64(low), 0
    while True:
        word = words(stream, run)[0]
        rest = word * count
        if rest >= count or rest >= (np.uint64(0) - count) % count:
            return np.int64(np.uint64(low) + upper_product(word, count))
        run += 1


@exact
def categorical(stream: Stream, weights: Any) -> int:
    total, least = 0.0, 0.0
    for i in range(len(weights)):
        weight = real(weights[i])
        total += weight
        least = weight if weight < least else least
    if least < 0.0 or not 0.0 < total < math.inf:
        _refuse_categorical(stream, least, total)
        return -1
    target = to_uniform(words(stream, 0)[0]) * total
    chosen, below = 0, 0.0
    for i in range(len(weights)):
        weight = real(weights[i])
        chosen = i if weight > 0.0 else chosen
        below += weight
        if below > target:
            break
    return chosen
