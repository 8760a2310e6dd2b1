"""`batch.uniform` and `batch.normal` with bounds, moments and a dtype."""

import numpy as np
import pytest
from scipy import stats

from tests.compiled import routines
from tests.sources.helpers import host, on_cpu, once


def drawn(draw, rows=1000):
    """In the routine's own dtype."""
    made = []
    on_cpu(lambda batch: made.append(draw(batch).copy()) or batch.zeros(1), rows, seed=0).at(0)
    return made[0]


@pytest.mark.once
@pytest.mark.parametrize(("dtype", "suffix"), [("float32", ""), ("float64", "64")])
def test_they_are_the_standard_numbers_moved(dtype, suffix):
    shape, tolerance = (1000, 3), 8 * np.finfo(dtype).eps
    means = np.arange(1000)[:, None] % 3
    u, z = (drawn(lambda b, n=n: getattr(b, n + suffix)(shape)) for n in ("uniform", "normal"))
    uniform = drawn(lambda batch: batch.uniform(shape, -2, [-1, 0, 3], dtype))
    normal = drawn(lambda batch: batch.normal(shape, mean=means, stddev=0.5, dtype=dtype))
    assert uniform.dtype == normal.dtype == dtype
    np.testing.assert_allclose(uniform, -2 + u * [1, 2, 5], rtol=0, atol=tolerance)
    np.testing.assert_allclose(normal, means + 0.5 * z, rtol=0, atol=tolerance)
    assert stats.kstest(uniform[:, 2], stats.uniform(-2, 5).cdf).pvalue > 1e-3
    assert stats.kstest(normal[1::3].ravel(), stats.norm(1, 0.5).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(drawn(lambda batch: batch.normal(shape, dtype=dtype)), z)


@pytest.mark.once
def test_rounding_reaches_neither_bound_and_a_width_may_be_zero():
    coarse = drawn(lambda batch: batch.uniform(batch.size, 2**24 - 16, 2**24))
    assert 2**24 - 16 < coarse.min() < coarse.max() < 2**24
    assert (drawn(lambda batch: batch.uniform(batch.size, 3, 3)) == 3).all()
    assert (drawn(lambda batch: batch.normal(batch.size, 3, 0)) == 3).all()


@pytest.mark.once
@pytest.mark.parametrize("as_array", [float, np.array], ids=["numbers", "arrays"])
@pytest.mark.parametrize(
    ("method", "a", "b"),
    [
        *(("uniform", 1, 0), ("uniform", 0, np.inf), ("uniform", np.nan, 1), ("uniform", 0, 1e40)),
        *(("normal", 0, -1), ("normal", np.nan, 1), ("normal", 0, np.inf)),
    ],
)
def test_a_parameter_out_of_range_is_an_error(method, a, b, as_array):
    with pytest.raises(ValueError, match=rf"`batch.{method}`.* must not be"):
        drawn(lambda batch: getattr(batch, method)(batch.size, as_array(a), as_array(b)))


@pytest.mark.parametrize(
    ("options", "message"),
    [once({"dtype": "int32"}, '"float32" or "float64"'), once({"high": [1, 2]}, "must broadcast")],
)
def test_another_dtype_or_shape_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        drawn(lambda batch: batch.uniform((batch.size, 3), **options))


def moved(batch):
    widths = batch.uniform((batch.size, 1), 1, 2 + batch.step)
    return [widths, batch.normal((batch.size, 3), [0, 10, 20], widths)]


def test_the_compiled_step_has_the_same_bits():
    np.testing.assert_equal(routines.in_step(moved), host(routines.source(moved, False).at(2)))
