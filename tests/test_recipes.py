"""The scripts of docs/recipes.md and docs/random-numbers.md, with results that are known."""

import keras
import numpy as np
import pytest
from scipy import stats

from tests import pages
from tests.layers.helpers import noise
from tests.sources.helpers import host


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    return lambda heading: pages.run("recipes.md", tmp_path, heading)


def weights(names):
    return np.hstack(list(map(np.ravel, names["model"].get_weights())))


def test_given_inputs_are_labelled(recipe):
    found = weights(recipe("Label given inputs with a kernel"))
    np.testing.assert_allclose(found, [3, -1, 0], atol=1e-3)


@pytest.mark.once
def test_the_model_becomes_the_matched_filter(recipe):
    found, pulse = weights(recipe("Add a simulated signal to a large recording")), np.hanning(64)
    np.testing.assert_allclose(found[:64], pulse / (pulse @ pulse), atol=0.012)


@pytest.mark.once
def test_a_walk_ends_near_its_drift(recipe):
    walks, drift = host(recipe("Write a simulator in keras.ops")["source"].at(0))
    assert stats.kstest(walks[:, -1] - drift[:, 0], stats.norm(0, 0.1).cdf).pvalue > 1e-3


@pytest.mark.once
def test_a_loop_of_ones_own_learns(recipe):
    found = weights(recipe("Write your own training loop"))
    np.testing.assert_allclose(found, [1, 1, 1, 1, 0], atol=0.02)


def test_two_views_differ_in_training_only(recipe):
    model, x = recipe("Make two views for self-supervised learning")["model"], noise(4, 32, 32, 3)
    trained, served = (host(model(x, training=flag)) for flag in (True, False))
    assert (trained[:, 0] != trained[:, 1]).all() and (served[:, 0] == served[:, 1]).all()


def test_a_prediction_is_a_mean_over_flips_with_no_dropout(recipe):
    names = recipe("Augment at test time")
    plain, flipped = (host(names["model"](x.copy())) for x in (names["x"], names["x"][:, :, ::-1]))
    eighths = 8 * (names["scores"] - plain) / (flipped - plain)
    np.testing.assert_allclose(eighths, eighths[:, ::-1].round(), atol=0.02)
    assert len(set(eighths.round().flat)) > 2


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
