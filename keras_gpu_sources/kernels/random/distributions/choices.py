"""One of a range of integers, with equal or with given weights."""

import math
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.random.distributions.operations import exact, real, upper_product
from keras_gpu_sources.kernels.random.distributions.ranges import refuser
from keras_gpu_sources.kernels.random.distributions.streams import (
    Distribution,
    Stream,
    to_uniform,
    words,
)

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
