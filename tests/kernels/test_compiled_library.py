"""The example that calls a compiled library through ctypes."""

import numpy as np
import pytest

pytestmark = pytest.mark.once


def test_the_library_fills_the_batch_from_the_batchs_seed():
    import keras

    import keras_gpu_sources as kgs
    from examples.compiled_library import train

    source = kgs.DeviceSource(train.simulate, batch_size=20_000, seed=1, device="cpu")
    (x, y), (again, _), (other, _) = (
        map(keras.ops.convert_to_numpy, source.at(step)) for step in (0, 0, 1)
    )
    np.testing.assert_array_equal(x, again)
    assert abs(np.mean(x * other)) < 0.01
    # The series have variance 1, so the mean product of neighbours estimates the coefficient.
    slope, intercept = np.polyfit(y[:, 0], (x[:, 1:] * x[:, :-1]).mean(axis=(1, 2)), 1)
    assert (slope, intercept) == pytest.approx((1, 0), abs=0.02)


@pytest.mark.example
def test_the_example_learns(monkeypatch):
    from examples.compiled_library import train

    monkeypatch.setattr(train, "SMALL", False)
    # The best estimate from 64 points errs by about sqrt((1 - 0.25) / 64), which is 0.11.
    assert train.main() < 0.15
