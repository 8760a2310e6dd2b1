"""Further kinds of random number, as floats, one for each sample."""

from collections.abc import Sequence

from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor

# Marsaglia and Tsang's gamma sampler accepts at least 95% of its candidates.
_CANDIDATES = 5


def whole(draws: Draws, count: Scalar) -> Tensor:
    """One of `0 .. count - 1`."""
    return tensors.floor(draws.uniform() * count)


def in_step(draws: Draws, ranges: Sequence[Sequence[float]]) -> list[Tensor]:
    """A number from each range, all at the same place in theirs."""
    share = draws.uniform()
    return [low + (high - low) * share for low, high in ranges]


def sign(draws: Draws) -> Tensor:
    return 2 * whole(draws, 2.0) - 1


def position_among(draws: Draws, flags: Tensor) -> tuple[list[Tensor], Tensor]:
    """The indices of one of the ones in `(batch, *size)`, and which samples have any.

    It picks one axis after another, since a running sum over a volume would outgrow float32.
    """
    indices, totals = [], []
    while len(flags.shape) > 1:
        batch, length, *rest = ops.shape(flags)
        counts = ops.sum(flags, axis=tuple(range(2, len(flags.shape)))) if rest else flags
        running = ops.cumsum(counts, axis=1)
        totals.append(running[:, -1:])
        before = (running <= draws.uniform()[:, None] * totals[-1]) & (running < totals[-1])
        indices.append(ops.sum(native.cast(before, "float32"), axis=1))
        rows = native.indices(batch) * native.to_index(length) + native.to_index(indices[-1])
        flags = native.take(native.reshape(flags, (batch * length, *rest)), rows)
    return indices, totals[0][:, 0] > 0


def beta(draws: Draws, alpha: Scalar) -> Tensor:
    """From Beta(alpha, alpha). `alpha` is one number, or one a sample."""
    pair = log_gammas(draws, alpha)
    return ops.sigmoid(pair[:, 0] - pair[:, 1])


def log_gammas(draws: Draws, alpha: Scalar) -> Tensor:
    """`(batch, 2)` logarithms of gamma numbers, up to a constant that depends on `alpha` alone."""
    alpha = alpha if tensors.is_known(alpha) else alpha[:, None]
    # A gamma of shape alpha is one of shape alpha + 1 times U ** (1 / alpha). That underflows
    # for small alpha, so gammas are compared as logarithms.
    return _log_gamma_pair(draws, alpha + 1) + ops.log(draws.uniform(shape=2)) / alpha


def _log_gamma_pair(draws: Draws, shape: Scalar) -> Tensor:
    """`(batch, 2)` logarithms of gamma numbers, up to a constant that both share."""
    d = shape - 1 / 3
    d = d if tensors.is_known(d) else d[:, :, None]
    x = draws.normal(shape=(2, _CANDIDATES))
    log_v = 3 * ops.log(native.maximum(1 + x / (9 * d) ** 0.5, 1e-9))
    bound = 0.5 * x * x + d * (1 - ops.exp(log_v) + log_v)
    accepted = ops.log(draws.uniform(shape=(2, _CANDIDATES))) < bound
    result = ops.zeros_like(x[:, :, 0])
    for i in range(_CANDIDATES):
        result = native.where(accepted[:, :, i], log_v[:, :, i], result)
    return result
