"""The recipes that take another path on a GPU. The same routine on the CPU is the control."""

import numpy as np
import pytest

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
