"""Random numbers for each sample, from a counter-based hash.

The frameworks' own generators would do for one backend, but they differ from each other and with
XLA, torch's reads its seed on the host at each call, and TensorFlow's beta has no XLA kernel.
"""

import math
from typing import Any

from keras import ops

from keras_gpu_sources.backends.images import native
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_GOLDEN = 0x9E3779B9
# Spreads seeds and steps out, so that no small change of the salt equals a small change of them.
_ODD = 0x2C1B3C6D
# Single numbers are made this many at a time, which is all that most layers need.
_BLOCK = 8
# Marsaglia and Tsang's gamma sampler accepts at least 95% of its candidates.
_GAMMA_CANDIDATES = 5


class Draws:
    """The random numbers of one call of one layer. Each method gives new ones.

    Args:
        state: Two integers, the layer's seed and its call count.
        salt: Tells kinds of layer apart, so that layers given one seed are independent.
        batch: The number of samples.
    """

    def __init__(self, state: Tensor, salt: int, batch: Scalar) -> None:
        self.batch = batch
        self._state = state
        self._salt = salt
        self._columns: list[Tensor] = []

    def field(self, *shape: Scalar) -> Tensor:
        """`(batch, *shape)` numbers, uniform in the open interval from 0 to 1."""
        self._salt = (self._salt + _GOLDEN) % 2**32
        salt, replica = native.to_words(self._salt), native.to_words(native.replica())
        return _uniform(self._state, salt, replica, shape=(self.batch, *shape))

    def uniform(self, low: Scalar = 0.0, high: Scalar = 1.0) -> Tensor:
        """One number a sample."""
        if not self._columns:
            self._columns = list(ops.unstack(native.materialize(self.field(_BLOCK)), axis=1))
        return low + (high - low) * self._columns.pop(0)

    def integer(self, count: Scalar) -> Tensor:
        """One of `0 .. count - 1` a sample, as a float."""
        return ops.floor(self.uniform() * count)

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def sign(self) -> Tensor:
        return 2 * self.integer(2.0) - 1

    def normal(self, *shape: Scalar) -> Tensor:
        """`(batch, *shape)` standard normal numbers."""
        return math.sqrt(2) * ops.erfinv(2 * self.field(*shape) - 1)

    def beta(self, alpha: Scalar) -> Tensor:
        """One number a sample from Beta(alpha, alpha). `alpha` is one number, or one a sample."""
        alpha = alpha if tensors.is_known(alpha) else alpha[:, None]
        # A gamma of shape alpha is one of shape alpha + 1 times U ** (1 / alpha). That underflows
        # for small alpha, so the two gammas are compared as logarithms.
        log_gamma = self._log_gamma_pair(alpha + 1) + ops.log(self.field(2)) / alpha
        return ops.sigmoid(log_gamma[:, 0] - log_gamma[:, 1])

    def _log_gamma_pair(self, shape: Scalar) -> Tensor:
        """`(batch, 2)` logarithms of gamma numbers, up to a constant that both share."""
        d = shape - 1 / 3
        d = d if tensors.is_known(d) else d[:, :, None]
        x = self.normal(2, _GAMMA_CANDIDATES)
        log_v = 3 * ops.log(native.maximum(1 + x / (9 * d) ** 0.5, 1e-9))
        bound = 0.5 * x * x + d * (1 - ops.exp(log_v) + log_v)
        accepted = ops.log(self.field(2, _GAMMA_CANDIDATES)) < bound
        result = ops.zeros_like(x[:, :, 0])
        for i in range(_GAMMA_CANDIDATES):
            result = native.where(accepted[:, :, i], log_v[:, :, i], result)
        return result


@native.kernel
def _uniform(state: Tensor, salt: Any, replica: Any, *, shape: tuple) -> Tensor:
    key = _mix(native.to_words(state) * native.to_words(_ODD) + salt)
    counter = native.to_words(native.indices(math.prod(shape)))
    words = _mix(_mix(counter + key[0]) ^ (key[1] + replica))
    # 23 bits, so that the half fits in float32 and neither 0 nor 1 can come out.
    numbers = (native.cast(native.shift_right(words, 9), "float32") + 0.5) * 2.0**-23
    return tensors.reshape(numbers, shape)


def _mix(words: Tensor) -> Tensor:
    """Chris Wellons's `lowbias32`: one-to-one, and each input bit flips half of the output."""
    words = (words ^ native.shift_right(words, 16)) * native.to_words(0x7FEB352D)
    words = (words ^ native.shift_right(words, 15)) * native.to_words(0x846CA68B)
    return words ^ native.shift_right(words, 16)
