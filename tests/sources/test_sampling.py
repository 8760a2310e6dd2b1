"""`sampling=` draws rows with replacement, by their weights."""

import numpy as np
import pytest
from scipy import stats

import keras_gpu_sources as kgs
from tests.sources.helpers import host, identity

pytestmark = pytest.mark.once

ROWS = np.arange(2000, dtype="int32")
WEIGHTS = np.array([0.0, 1, 2, 5])[ROWS % 4]
LABELS = np.repeat([7, -1, 3], [1900, 90, 10])


def of_arrays(sampling, data=ROWS, **options):
    return kgs.ArraySource(data, batch_size=300, shuffle=False, sampling=sampling, **options)


def of_samples(sampling, function=lambda item, rng: item, items=range(2000), **options):
    return kgs.SampleSource(function, items, batch_size=300, sampling=sampling, **options)


def rows_of(source):
    return np.hstack([host(x[0] if isinstance(x, tuple) else x) for x in source])


def assert_shares(classes, shares):
    counts = np.unique(classes, return_counts=True)[1]
    assert stats.chisquare(counts, len(classes) * np.divide(shares, sum(shares))).pvalue > 1e-3


def test_rows_come_by_their_weights_and_each_pass_replays():
    source = of_arrays(WEIGHTS, seed=0)
    first, second = rows_of(source), rows_of(source)
    assert len(first) == 2000
    assert (first % 4 != 0).all()
    assert_shares(first % 4, [1, 2, 5])
    assert np.mean(first == second) < 0.01
    np.testing.assert_array_equal(host(of_arrays(1e305 * WEIGHTS, seed=0).at(8)), second[300:600])
    np.testing.assert_array_equal(rows_of(of_samples(list(WEIGHTS), seed=0)), first)
    np.testing.assert_array_equal(rows_of(of_samples(WEIGHTS, seed=0, num_batches=2)), first[:600])


@pytest.mark.parametrize(
    "y",
    [LABELS, LABELS[:, None].astype("float32"), np.equal.outer(LABELS, [3, 5, -1, 7])],
    ids=["integers", "a column of floats", "one-hot, with an empty class"],
)
def test_balanced_gives_each_class_an_equal_share(y):
    assert_shares(LABELS[rows_of(of_arrays("balanced", (ROWS, y), seed=0))], [1, 1, 1])


@pytest.mark.filterwarnings("ignore:SampleSource skipped")
def test_a_substitute_is_drawn_by_the_weights_too():
    def make(item, rng):
        return item if item % 4 != 3 else 1 / 0

    rows = rows_of(of_samples(WEIGHTS, make, on_error="skip", num_batches=1, seed=0))
    assert set(rows % 4) == {1, 2}
    assert_shares(rows % 4, [1, 2])


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ([1, 2, 3], r"one weight for each of the 2000 rows.*\(3,\)"),
        (WEIGHTS[:, None], "one weight for each"),
        (WEIGHTS - 1, "not negative.*-1.0 for row 0"),
        (np.where(ROWS == 5, np.nan, 1), "nan for row 5"),
        (np.where(ROWS == 6, np.inf, 1), "inf for row 6"),
        (0 * WEIGHTS, "all 0"),
        ({0: 1.0, 1: 2.0}, "must hold numbers"),
        ([[1], [1, 2]], "must hold numbers"),
        ("uniform", '"balanced", or a weight'),
        ("balanced", "class labels, which this source lacks"),
    ],
)
@pytest.mark.parametrize("make", [of_arrays, of_samples])
def test_bad_weights_are_refused(make, sampling, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(sampling)


@pytest.mark.parametrize("y", [ROWS / 7, np.ones((2000, 3)), np.zeros((2000, 2, 2), "int32")])
def test_balanced_refuses_what_are_no_classes(y):
    with pytest.raises(ValueError, match="one class for each row"):
        of_arrays("balanced", (ROWS, y))


def test_what_would_lose_rows_or_their_order_is_refused():
    with pytest.raises(ValueError, match="one draw of `sampling`"):
        of_arrays(WEIGHTS).cache()
    with pytest.raises(ValueError, match="no `sampling`"):
        identity(()).predict(of_samples(WEIGHTS), verbose=0)
    for items in (None, {"a": 1}.values()):
        with pytest.raises(ValueError, match="`sampling` needs `items` that can be indexed"):
            of_samples([1], items=items)
