"""The scripts of docs/recipes.md and docs/random-numbers.md, with results that are known."""

import keras
import numpy as np
import pytest
from scipy import stats

from tests import pages
from tests.sources.helpers import host


@pytest.fixture
def recipe(tmp_path):
    keras.utils.set_random_seed(0)
    return lambda heading: pages.run("recipes.md", tmp_path, heading)


@pytest.mark.example
def test_bayesflow_finds_the_conjugate_posterior(recipe):
    pytest.importorskip("bayesflow")
    rates = recipe("Train BayesFlow on a simulator")["rates"][0]
    posterior = stats.gamma([2 + 28, 2 + 10], scale=1 / (1 + 8))
    assert rates.mean(0) == pytest.approx(posterior.mean(), rel=0.05)
    assert rates.std(0) == pytest.approx(posterior.std(), rel=0.15)


@pytest.mark.once
def test_windows_are_whole_and_reach_both_ends(recipe):
    names = recipe("Cut windows from one long series")
    assert names["history"].history["val_loss"][0] < 1e-6
    routine = names["windows_of"](np.arange(40, dtype="float32"))
    windows = np.hstack(host(names["kgs"].DeviceSource(routine, batch_size=200).at(0)))
    assert (np.diff(windows) == 1).all()
    assert set(windows[:, 0]) == {0, 1, 2, 3, 4}


@pytest.mark.once
def test_scipy_smooths_the_signals(recipe):
    noisy, clean = host(recipe("Use SciPy on both devices")["source"].at(0))
    assert (noisy - clean).std() == pytest.approx(0.1, rel=0.1)
    assert np.diff(clean).var() / clean.var() == pytest.approx(2 * (1 - np.exp(-1 / 16)), rel=0.2)


def test_the_student_becomes_the_teacher(recipe):
    names = recipe("Run a model in a routine")
    student, teacher = (names[name].get_weights()[0] for name in ("student", "teacher"))
    np.testing.assert_allclose(student, teacher, atol=1e-4)


@pytest.mark.example
def test_warp_throws_the_balls(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("WARP_CACHE_PATH", str(tmp_path))
    pytest.importorskip("warp")
    height, speed = host(recipe("Run a Warp kernel")["source"].at(0))
    t = 0.1 * np.arange(16)
    np.testing.assert_allclose(height, speed[:, None] * t - 4.9 * t**2, atol=1e-5)
    assert speed.std() > 1


@pytest.mark.slow
@pytest.mark.once
def test_the_guide_to_random_numbers(tmp_path):
    names = pages.run("random-numbers.md", tmp_path)
    sizes, _ = host(names["source"].at(0))
    assert sizes[:, 0].mean() == pytest.approx(100 * (0.1 + 0.9), abs=2)
    assert host(names["counts"]).mean() == pytest.approx(3, abs=0.25)
    assert host(names["labels"]).mean() == pytest.approx(0.4, abs=0.1)
    assert host(names["arrived"]).std() == pytest.approx(1e7**0.5, rel=0.1)
