"""The distributions as methods of `batch`. The control is `kgs.random`, called cell by cell."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as shapes

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.random.distributions import arrays
from keras_gpu_sources.kernels.random.keys import make_key
from tests.sources.helpers import on_cpu

pytestmark = pytest.mark.once

SHAPE = (4, 3, 2)
RATES = np.arange(24, dtype="float32").reshape(SHAPE)


def slow(*case):
    """It compiles a kernel that no other test here needs."""
    return pytest.param(*case, marks=pytest.mark.slow)


def drawn(name, *parameters, shape=SHAPE, **options):
    results = []

    def routine(batch):
        results.append(getattr(batch, name)(shape, *parameters, **options).copy())
        return batch.zeros(batch.size)

    on_cpu(routine, shape[0], seed=5).at(2)
    return results[0]


def cell_by_cell(name, *parameters):
    key, function = make_key(5, 2, 0, 0), getattr(kgs.random, name)
    spread = [
        np.broadcast_to(x, SHAPE + np.shape(x)[-1:] if name == "categorical" else SHAPE)
        for x in parameters
    ]
    kind = np.int64 if name == "integers" else np.float64
    values = [
        function(key, row, 2 * i + j, *(x[row, i, j].astype(kind) for x in spread))
        for row, i, j in np.ndindex(SHAPE)
    ]
    return np.reshape(values, SHAPE)


@pytest.mark.parametrize(
    ("name", "parameters", "dtype"),
    [
        ("uniform64", (), "float64"),
        slow("normal64", (), "float64"),
        slow("exponential", (), "float32"),
        ("gamma", (2,), "float32"),
        ("beta", (0.5, [1, 30.5]), "float32"),
        slow("integers", (-5, np.array([[3], [90], [1000]])), "int32"),
        ("poisson", (RATES,), "int32"),
        slow("poisson", (RATES[:, :1, ::-1],), "int32"),
        slow("binomial", (np.arange(4)[:, None, None] * 50, 0.3), "int32"),
        ("categorical", ([1, 0, 2.5],), "int32"),
        slow("categorical", (RATES.reshape(4, 1, 1, 6) % 5,), "int32"),
    ],
)
def test_a_cell_is_one_draw_of_its_row(name, parameters, dtype):
    expected = cell_by_cell(name, *parameters).astype(dtype)
    np.testing.assert_array_equal(drawn(name, *parameters), expected, strict=True)


def test_a_long_row_is_shared_between_threads():
    key = make_key(5, 2, 0, 0)
    expected = [[kgs.random.uniform64(key, row, draw) for draw in range(19)] for row in range(3)]
    np.testing.assert_array_equal(drawn("uniform64", shape=(3, 19)), expected)


@given(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=3))
def test_a_parameter_broadcasts_as_in_numpy(both):
    own, shape = both.input_shapes[0], both.result_shape
    cells = np.arange(math.prod(shape))
    places = sum(cells // n % length * stride for n, length, stride in arrays.strides(own, shape))
    expected = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape)
    np.testing.assert_array_equal(places, expected.ravel())


def test_float32_never_rounds_to_an_end_of_the_support():
    wide = drawn("gamma", 0.05, shape=(100, 100), dtype="float64")
    assert wide.min() < 1e-60
    narrow = np.maximum(wide, 2.0**-126).astype("float32")
    np.testing.assert_array_equal(drawn("gamma", 0.05, shape=(100, 100)), narrow)
    shares = drawn("beta", 0.01, [0.01, 0.01], shape=(1000, 2))
    assert (shares.min(), shares.max()) == (2.0**-126, 1 - 2.0**-24)


def test_large_counts_need_int64():
    wide = drawn("integers", 2**40, 2**40 + 2, dtype=np.int64)
    assert set(wide.ravel()) == {2**40, 2**40 + 1}


def test_an_empty_array():
    assert drawn("gamma", 2, shape=(4, 0)).shape == (4, 0)


@pytest.mark.parametrize(
    ("name", "parameters", "options", "error", "message"),
    [
        ("poisson", (np.ones(4),), {}, ValueError, r"`rate` of `batch.poisson` must.*\[:, None\]"),
        ("poisson", (np.ones((1, *SHAPE)),), {}, ValueError, "must broadcast to the shape"),
        ("categorical", (np.ones((4, 2)),), {}, ValueError, "without its last axis"),
        ("categorical", (3,), {}, ValueError, "a weight for each category"),
        ("categorical", ([],), {}, ValueError, "a weight for each category"),
        ("integers", (0, 2.5), {}, TypeError, "`high` of `batch.integers` must be an integer"),
        ("integers", (0, 2**32), {}, ValueError, '`high` does not fit int32. Pass dtype="int64"'),
        ("integers", (0, 2**63), {"dtype": "int64"}, ValueError, "does not fit int64"),
        ("binomial", (1e10, 0.5), {}, ValueError, "`n` does not fit int32"),
        ("gamma", (np.ones(2, complex),), {}, TypeError, "`alpha` of `batch.gamma` must hold"),
        ("gamma", (None,), {}, TypeError, "Received: <class 'NoneType'>"),
        ("gamma", (1,), {"dtype": "int32"}, TypeError, 'must be "float32" or "float64"'),
        ("gamma", (1,), {"dtype": "half a float"}, TypeError, 'must be "float32" or "float64"'),
    ],
)
def test_bad_arguments_are_named(name, parameters, options, error, message):
    with pytest.raises(error, match=message):
        drawn(name, *parameters, **options)
