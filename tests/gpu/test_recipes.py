"""The recipes that take another path on a GPU. The same routine on the CPU is the control."""

import numpy as np
import pytest
from scipy import special

import keras_gpu_sources as kgs
from tests import pages

pytestmark = [pytest.mark.gpu, pytest.mark.once]


def assert_alike(framework, routine):
    on_gpu, on_cpu = (
        framework.to_numpy(kgs.DeviceSource(routine, batch_size=8, seed=0, device=device).at(1))
        for device in ("cuda", "cpu")
    )
    for got, expected in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_windows(framework, tmp_path):
    names = pages.run("recipes.md", tmp_path, "Cut windows from one long series")
    assert_alike(framework, names["windows_of"](names["series"]))


def test_scipy(framework, tmp_path):
    assert_alike(
        framework, pages.run("recipes.md", tmp_path, "Use SciPy on both devices")["simulate"]
    )


def test_the_guide_to_moving_code_over(framework, tmp_path):
    names = pages.run("porting.md", tmp_path, has_gpu=True, without="model.fit(")

    def batch_of(routine, device="cuda"):
        source = kgs.DeviceSource(names[routine], batch_size=2000, seed=0, device=device)
        return framework.to_numpy(source.at(3))

    for x, y in (framework.to_numpy(names["unchanged"].at(0)), batch_of("routine")):
        assert x.std() == pytest.approx(1, abs=0.07)
        np.testing.assert_array_equal(y, 2 * x)
    assert (batch_of("on_another_stream") == 3).all()
    assert_alike(framework, names["waves"])
    for device in ("cpu", "cuda"):  # the closed forms, within about four standard errors
        x = batch_of("others", device)
        assert x["lognormal"].mean() == pytest.approx(np.exp(1 / 8), abs=0.055)
        assert x["student"].var() == pytest.approx(10 / 8, abs=0.2)
        assert x["zipf"].mean() == pytest.approx(special.zeta(4) / special.zeta(5), abs=0.025)
