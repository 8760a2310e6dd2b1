import numpy as np
import pytest
from scipy import stats

from keras_gpu_sources import layers
from tests.layers.helpers import noise, numpy, scipy_warp

pytestmark = pytest.mark.once


def test_gamma_is_a_power_of_the_share_of_the_range_and_leaves_what_is_outside():
    x = noise() / 100 - 1.2
    result = numpy(layers.RandomGamma((0.4, 0.4), (-1, 1))(x))
    expected = np.where(np.abs(x) < 1, 2 * np.abs((x + 1) / 2) ** 0.4 - 1, x)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_one_number_draws_gamma_on_a_log_scale_from_its_inverse():
    result = numpy(layers.RandomGamma(4, (0, 1), seed=0)(np.full((512, 1, 1, 1), 0.5))).ravel()
    assert stats.kstest(np.log2(-np.log2(result)), stats.uniform(-2, 4).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("mode", "value"), [("reflect", 0), ("constant", 9)])
def test_a_motion_blur_is_the_mean_of_shifts_along_its_line(mode, value):
    x = noise()
    layer = layers.RandomMotionBlur((3.5, 3.5), angle=(1 / 12, 1 / 12), fill_value=value)
    shifts = np.linspace(-1.75, 1.75, 5)[:, None] * [np.sqrt(3) / 2, -1 / 2]
    copies = [scipy_warp(x[0], [[1, 0, a], [0, 1, b], [0, 0, 1]], mode, value) for a, b in shifts]
    np.testing.assert_allclose(numpy(layer(x))[0], np.mean(copies, axis=0), atol=0.02)


def test_a_motion_blur_takes_any_direction():
    y, x = np.indices((15, 15)) - 7
    dots = np.tile(np.float32((x == 0) & (y == 0))[..., None], (256, 1, 1, 1))
    streaks = numpy(layers.RandomMotionBlur((10, 10), seed=0)(dots))[..., 0]
    doubled = np.angle((streaks * (x + 1j * y) ** 2).sum(axis=(1, 2)))
    assert stats.kstest(doubled, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
