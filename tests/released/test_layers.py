"""Seeded draws stay as released, and released files open and go on as they did."""

import json

import keras
import numpy as np
import pytest

from tests.released.layers import cases

pytestmark = pytest.mark.colab

# The backends round differently. On images this is the manual's bound for a warp.
BOUNDS = {"images": 0.02, "model": 0.02}
OTHER_BOUND = 1e-4


def assert_as_released(prefix, results):
    with np.load(cases.FOLDER / "results.npz") as file:
        released = {path: file[path] for path in file if path.startswith(f"{prefix}/")}
    found = cases.flat(prefix, results)
    assert found.keys() == released.keys()
    for path, expected in released.items():
        assert (found[path].dtype, found[path].shape) == (expected.dtype, expected.shape), path
        bound = max(BOUNDS.get(part, OTHER_BOUND) for part in path.split("/"))
        np.testing.assert_allclose(found[path], expected, rtol=0, atol=bound, err_msg=path)


@pytest.mark.parametrize("name", cases.NAMES)
def test_two_calls_with_a_seed(name):
    assert_as_released(name, cases.two_calls(name))


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_saved_model(name):
    model = keras.saving.load_model(cases.FOLDER / f"{name}.keras")
    assert_as_released(name, cases.model_results(model))


@pytest.mark.parametrize("name", cases.MODELS)
def test_saved_weights(name):
    model = cases.MODELS[name]()
    model(cases.images())  # builds it
    model.load_weights(cases.FOLDER / f"{name}.weights.h5")
    assert_as_released(name, cases.model_results(model))


def test_every_layer_opens_with_its_arguments_and_goes_on_with_its_next_draws():
    model = keras.saving.load_model(cases.FOLDER / "every_layer.keras")
    assert model.targets == {"a": "labels"}
    lines = (cases.FOLDER / "configs.jsonl").read_text().splitlines()
    for layer, released in zip(model.augment.layers, map(json.loads, lines), strict=True):
        config = json.loads(json.dumps(layer.get_config()))
        assert {name: config[name] for name in released} == released
    assert_as_released("every_layer", cases.member_results(model))
