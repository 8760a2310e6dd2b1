import keras
import numpy as np
import pytest
from scipy import stats

from keras_gpu_sources.ops import distributions
from keras_gpu_sources.ops.draws import Draws
from tests.layers.helpers import numpy

COUNT = 20_000


def draws(seed=1, step=0, salt=0, batch=COUNT):
    return Draws(keras.ops.convert_to_tensor([seed, step], "int32"), salt, batch)


def test_every_backend_gives_the_numbers_of_the_definition():
    """A saved model goes on with the same draws on another backend, or in a later release."""

    def mix(word):
        word = (word ^ word >> 16) * 0x7FEB352D % 2**32
        word = (word ^ word >> 15) * 0x846CA68B % 2**32
        return word ^ word >> 16

    first, second = (mix((word * 0x2C1B3C6D + 3 + 0x9E3779B9) % 2**32) for word in (2**31 - 1, 5))
    expected = [((mix(mix((i + first) % 2**32) ^ second) >> 9) + 0.5) / 2**23 for i in range(6)]
    assert numpy(draws(2**31 - 1, 5, 3, batch=2).uniform(shape=3)).ravel().tolist() == expected


@pytest.mark.once
def test_draws_are_uniform_and_independent_across_columns_steps_seeds_and_salts():
    one = draws()
    columns = [one.uniform() for _ in range(10)]
    columns += [other.uniform() for other in (draws(1, 1), draws(2, 0), draws(2, 1), draws(salt=1))]
    columns = np.array(numpy(columns))
    assert columns.min() > 0 and columns.max() < 1
    assert min(stats.kstest(column, "uniform").pvalue for column in columns) > 1e-3
    correlations = np.corrcoef(np.vstack([columns[:, 1:], columns[:, :-1]])) - np.eye(28)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(COUNT)


def test_normal_numbers():
    assert stats.kstest(numpy(draws().normal()), "norm").pvalue > 1e-3


@pytest.mark.once
@pytest.mark.parametrize("alpha", [0.05, 0.2, 1.0, 8.0])
def test_beta_numbers(alpha):
    numbers = numpy(distributions.beta(draws(), alpha))
    # float32 cannot tell the numbers next to 1 apart, so the comparison stays off the ends.
    points = np.linspace(0.001, 0.999, 50)
    found = (numbers[:, None] <= points).mean(axis=0)
    assert np.abs(found - stats.beta.cdf(points, alpha, alpha)).max() < 1.95 / np.sqrt(COUNT)


@pytest.mark.once
def test_integers_take_every_value_below_high_with_equal_chances():
    numbers = numpy(draws().integers(-2, 3))
    assert numbers.dtype == "int32" and set(numbers) == {-2, -1, 0, 1, 2}
    assert stats.chisquare(np.bincount(numbers + 2)).pvalue > 1e-3


def test_a_shape_and_arguments_for_each_sample():
    each, low = draws(batch=3), keras.ops.convert_to_tensor([0, 10, 20])
    numbers = numpy(each.uniform(low, np.array([1, 12, 23]), shape=(40, 50)))
    assert numbers.shape == (3, 40, 50)
    for row, limits in zip(numbers, [(0, 1), (10, 2), (20, 3)], strict=True):
        assert stats.kstest(row.ravel(), "uniform", limits).pvalue > 1e-3
    assert [set(row) for row in numpy(each.integers(low, low + 2, shape=99))] == [
        {0, 1},
        {10, 11},
        {20, 21},
    ]
    never, some, always = numpy(each.chance(np.array([0, 0.3, 1]), shape=[2000]))
    assert not never.any() and always.all()
    assert stats.binomtest(int(some.sum()), 2000, 0.3).pvalue > 1e-3
    assert tuple(each.normal(shape=(2, 1)).shape) == (3, 2, 1)
