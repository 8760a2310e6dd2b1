"""The distributions of `kgs.random`, against SciPy."""

import dataclasses
import decimal
import itertools
import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda
from scipy import special, stats

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.distributions import continuous, counts, functions, streams
from keras_gpu_sources.kernels.random.keys import make_key
from tests.kernels import reference
from tests.kernels.distribution_kernels import (
    AT_THE_EDGE,
    FROZEN,
    IN_RANGE,
    KEY,
    NAMES,
    OUT_OF_RANGE,
    REALS,
    digests,
    each,
    in_c,
    sample,
)
from tests.kernels.test_random import independence

pytestmark = pytest.mark.once

_TAIL = np.array([1e-5, 1e-4, 1e-3, 1e-2])
LEVELS = np.concatenate([_TAIL, np.linspace(0.025, 0.975, 39), 1 - _TAIL[::-1]])


def distribution_of(name, parameters):
    if name == "categorical":
        weights = np.array(parameters) / sum(parameters)
        return stats.rv_discrete(values=(range(len(weights)), weights))
    if name == "integers" and parameters[1] - parameters[0] > 2**53:
        return stats.uniform(float(parameters[0]), float(parameters[1] - parameters[0]))
    if parameters and name != "integers" and parameters[0] >= 1e14:
        # SciPy's quantiles fail here, and the skewness is below 1e-6.
        n, p = (*parameters, None)[:2]
        return stats.norm(n, n**0.5) if p is None else stats.norm(n * p, (n * p * (1 - p)) ** 0.5)
    names = {"uniform64": "uniform", "normal64": "norm", "exponential": "expon"}
    names |= {"binomial": "binom", "integers": "randint"}
    return getattr(stats, names.get(name, name))(*parameters)


def fit(values, law):
    """The p-value of a chi-squared test whose outer cells hold 1 in 100,000."""
    edges = np.unique(law.ppf(LEVELS))
    edges = edges[law.sf(edges) > 3e-6]
    expected = np.diff([0, *law.cdf(edges), 1]) * values.size
    at_most = np.searchsorted(np.sort(values.astype(float), axis=None), edges, side="right")
    found = np.diff([0, *at_most, values.size])
    return stats.chisquare(found, expected).pvalue


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameters"), each(IN_RANGE), ids=str)
def test_the_law_holds_far_into_both_tails(name, parameters):
    values, law = sample(name, parameters, 2000, 1000), distribution_of(name, parameters)
    assert fit(values, law) > 1e-4
    assert law.support()[0] <= values.min() <= values.max() <= law.support()[1]


@pytest.mark.slow
def test_that_test_sees_a_small_error():
    assert fit(sample("poisson", (1000,), 2000, 1000), stats.norm(999.5, 1000**0.5)) < 1e-9
    assert fit(sample("gamma", (0.05,), 2000, 1000), stats.gamma(0.0505)) < 1e-9


def test_the_last_digits_of_large_results_are_random_too():
    for name, parameters in [
        ("integers", (0, 3 * 2**61)),  # with no rejection, every third would be rarer
        ("poisson", (1e15,)),
        ("binomial", (1e15, 0.5)),
    ]:
        residues = sample(name, parameters, 500, 200) % 48
        assert stats.chisquare(np.bincount(residues.ravel())).pvalue > 1e-4


def test_parameters_at_the_edge():
    def only(name, *parameters):
        return set(sample(name, parameters, 100, 100).ravel().tolist())

    assert only("poisson", 0) == only("binomial", 0, 0.5) == only("binomial", 7, 0) == {0}
    assert only("binomial", 7, 1) == only("integers", 7, 8) == {7}
    assert only("categorical", 0, 0, 1e-300) == {2}
    assert only("categorical", 0, 1, 0, 1, 0) == {1, 3}
    assert max(abs(x / 1e300 - 1) for x in only("gamma", 1e300)) < 1e-15
    assert sample("beta", (1e-300, 3e-300), 300, 300).mean() == pytest.approx(0.25, abs=0.005)
    for parameters in AT_THE_EDGE["gamma"]:
        assert min(only("gamma", *parameters)) > 0
    for parameters in AT_THE_EDGE["beta"]:
        values = sample("beta", parameters, 100, 100)
        assert ((values > 0) & (values < 1)).all()


@pytest.mark.parametrize(("name", "parameters"), each(OUT_OF_RANGE), ids=str)
def test_a_parameter_out_of_range_gives_nan_or_minus_one(name, parameters):
    np.testing.assert_array_equal(sample(name, parameters, 2, 2), math.nan if name in REALS else -1)


def chances(mass, k, hat, centre):
    """For each k, the chance to pass at the outer and the inner end of the u that propose it."""
    a, b, cover, _ = hat

    def u_of(x):
        half = a + b / 4 + abs(x) / 2
        return np.sign(x) * abs(x) / 2 / (half + np.sqrt(half**2 - b * abs(x) / 2))

    left, right = u_of(k - centre), u_of(k + 1 - centre)
    assert left[0] < -0.43 < 0.43 < right[-1]  # so the squeeze passes no k outside the support
    outer = np.maximum(abs(left), abs(right))
    inner = np.where(left * right < 0, 0, np.minimum(abs(left), abs(right)))
    return [(0.5 - u, mass * (a / (0.5 - u) ** 2 + b) / cover) for u in (outer, inner)]


def test_poissons_hat_and_squeeze_enclose_the_probabilities():
    """This is what makes the method exact. An error of 0.5% in one cell shows in no sample."""
    for rate in [*np.arange(10, 60, 0.013), *np.geomspace(60, 1e7, 300)]:
        k = np.arange(max(0, int(rate - 9 * rate**0.5)), int(rate + 12 * rate**0.5))
        hat = counts.poisson_hat(rate)
        outer, inner = chances(stats.poisson.pmf(k, rate), k, hat, rate + 0.43)
        assert (outer[1] <= np.where(outer[0] < 0.013, outer[0], 1)).all()
        assert inner[1][inner[0] >= 0.07].min() >= hat[3]


def test_the_binomials_hat_and_squeeze_enclose_the_probabilities():
    rng = np.random.default_rng(0)
    for mean, p in zip(10 + 10 ** rng.uniform(-2, 5, 1500), rng.uniform(0, 0.5, 1500), strict=True):
        n = float(math.ceil(mean / p))
        k = np.arange(max(0, int(mean - 9 * mean**0.5)), min(n, int(mean + 12 * mean**0.5)) + 1)
        mass, hat = stats.binom.pmf(k, n, p), counts.binomial_hat(n, p)
        outer, inner = chances(mass / mass.max(), k, hat, n * p + 0.5)
        assert outer[1].max() <= 1
        assert inner[1][inner[0] >= 0.07].min() >= hat[3]


@pytest.mark.parametrize(("n", "p"), [(40, 0.3), (1000, 0.02), (1e9, 0.3), (1e12, 1e-10)])
def test_the_binomials_judge_has_eight_digits(n, p):
    law, mode = stats.binom(n, p), float(int((n + 1) * p))
    for k in np.unique(np.clip(np.round(mode + law.std() * np.linspace(-9, 9, 37)), 0, n)):
        ratio = law.pmf(k) / law.pmf(mode)
        assert counts._is_below_mass(ratio * (1 - 1e-8), k, mode, float(n), p)
        assert not counts._is_below_mass(ratio * (1 + 1e-8), k, mode, float(n), p)


@given(st.floats(2.0**-1022, 1e308), st.floats(-708, 0), st.floats(1, 1e15), st.floats(-0.5, 1))
def test_the_functions_have_all_their_digits(x, power, mean, excess):
    assert functions.log(x) == pytest.approx(math.log(x), rel=1e-15, abs=0)
    assert functions.exp(power) == pytest.approx(math.exp(power), rel=1e-15, abs=0)
    with decimal.localcontext(prec=80):
        k, m = decimal.Decimal(mean * (1 + excess)), decimal.Decimal(mean)
        expected = float(k * (k / m).ln() + m - k)
    assert functions.deviance(float(k), mean) == pytest.approx(expected, rel=1e-14, abs=1e-50)


def test_the_transforms_are_accurate_to_the_last_tail():
    exponential = numba.njit(lambda word: streams.to_exponential(word))
    for distance in np.unique(np.geomspace(1, 2**62, 500).astype(np.uint64)).tolist():
        low, high = np.uint64(2 * distance - 2), np.uint64(2**64 - 2 * distance)
        share = (distance - 0.5) / 2**63
        assert exponential(low) == pytest.approx(-math.log(share), rel=4e-7, abs=0)
        assert exponential(high) == pytest.approx(-math.log1p(-share), rel=4e-7, abs=0)
        z = special.ndtri(((int(low) >> 12) + 0.5) / 2**52)
        assert continuous.to_normal(low) == pytest.approx(z, rel=2e-15, abs=0)
        assert continuous.to_normal(~low) == pytest.approx(-z, rel=2e-15, abs=0)


@given(st.integers(0, 2**43), st.integers(0, 2**48 - 1), st.integers(0, 2**32 - 1))
def test_plain_python_follows_the_documented_layout(row, draw, lane):
    at = make_key(1, 2, 3, offset=2**40), row, draw, lane

    def word(law):
        own = at[0]._replace(bits=int(at[0].bits) ^ law << 32)
        low, high = reference.words("distributions", own, *at[1:])[:2]
        return high << 32 | low

    assert kgs.random.uniform64(*at) == ((word(0) >> 12) + 0.5) / 2**52
    normal = special.ndtri(((word(1) >> 12) + 0.5) / 2**52)
    assert kgs.random.normal64(*at) == pytest.approx(normal, rel=1e-14)
    exponential = -math.log(((word(2) >> 1) + 0.5) / 2**63)
    assert kgs.random.exponential(*at) == pytest.approx(exponential, rel=4e-7)
    assert kgs.random.integers(*at[:3], -5, 10**12, lane) == (word(3) * (10**12 + 5) >> 64) - 5


REJECTING = {"gamma": (0.7,), "beta": (1.5, 0.7), "poisson": (12,), "binomial": (30, 0.4)}


def spread(name, **options):
    """Values with their ties broken by another generator, as a test on ranks needs."""
    parameters = REJECTING.get(name, IN_RANGE[name][0])
    values = sample(name, parameters, 200, 200, **options)
    seed = [NAMES.index(name), len(repr(options))]
    return values if name in REALS else values + np.random.default_rng(seed).random(values.shape)


@pytest.mark.parametrize("name", NAMES)
def test_neighbouring_rows_draws_lanes_and_keys_are_independent(name):
    x = spread(name)
    pairs = [(x[::2], x[1::2]), (x[:, ::2], x[:, 1::2]), (x[:, :-2:3], x[:, 2::3])]
    pairs += [(x, spread(name, lane=1)), (x, spread(name, key=make_key(7, 3, 1, 0)))]
    assert min(itertools.starmap(independence, pairs)) > 1e-4


def test_distributions_are_independent_with_equal_arguments():
    released = [[kgs.random.uniform(KEY, row, draw) for draw in range(200)] for row in range(200)]
    columns = [*map(spread, NAMES), np.array(released)]
    assert min(itertools.starmap(independence, itertools.combinations(columns, 2))) > 1e-4


@pytest.mark.colab
def test_the_bits_are_frozen():
    """The tests above say that these values are right. This one says that they never change."""
    assert digests() == FROZEN


def test_cuda_c_has_the_same_bits():
    assert digests(kernel=in_c) == FROZEN
    for name, parameters in each(IN_RANGE):  # enough to come to the rare branches
        np.testing.assert_array_equal(
            sample(name, parameters, 500, 200, kernel=in_c), sample(name, parameters, 500, 200)
        )


def test_so_has_cuda_c_when_the_compiler_fuses_what_it_can():
    fusing = '#pragma GCC optimize("fp-contract=fast")\n' + in_c.code
    assert digests(kernel=dataclasses.replace(in_c, code=fusing)) == FROZEN


@pytest.mark.colab
def test_a_shard_fastmath_and_plain_python_get_the_same_bits():
    @numba.njit(fastmath=True)
    def fill(out, key):
        for draw in range(len(out)):
            out[draw] = kgs.random.gamma(key, 5, draw, np.float32(2.5))

    whole, out = sample("gamma", (2.5,), 8, 500), np.empty(500)
    fill(out, KEY)
    np.testing.assert_array_equal(out, whole[5])
    assert kgs.random.gamma(KEY, row=5, draw=9, shape=2.5) == whole[5, 9]
    shard = sample("gamma", (2.5,), 3, 500, key=make_key(7, 3, 0, offset=5), grid=3, block=1)
    np.testing.assert_array_equal(shard, whole[5:])


def test_a_c_kernel_keeps_its_own_sampler_of_the_same_name():
    own = kgs.CudaKernel(
        """
        #include <kgs/random.cuh>
        __device__ int poisson(kgs::Key key, int row, int draw, float rate) { return 77; }
        __global__ void own(int* out, kgs::Key key) { out[0] = poisson(key, 0ll, 0ll, 1.0); }
        """,
        "own",
    )
    out = np.zeros(1, "int32")
    launch(own, (out, KEY), rows=1)
    assert out[0] == 77


@pytest.mark.parametrize(
    ("key", "high", "message"), [(7, 3, "batch.new_key"), (KEY, 2.5, "`high` must be integers")]
)
def test_wrong_arguments_are_named(key, high, message):
    @cuda.jit
    def roll(out, key, high):
        out[0] = kgs.random.integers(key, 0, 0, 0, high)

    with pytest.raises(TypeError, match=rf"(?s)`roll`.*{message}"):
        launch(roll, (np.empty(1), key, high), rows=1)
