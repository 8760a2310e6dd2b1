"""Seeded draws stay as released, and released files open and go on as they did.

Every case runs on torch. The other backends run one layer of each base and each kind of file, and
tests/layers/compiled holds all their layers to torch's results.
"""

import json

import keras
import numpy as np
import pytest

from keras_gpu_sources.layers.policies import operations
from tests.layers.helpers import once_but
from tests.released.v0_1_0.layers import cases as v0_1_0
from tests.released.v0_2_0.layers import cases as v0_2_0

pytestmark = pytest.mark.colab

# The backends round differently. On images this is the manual's bound for a warp.
BOUNDS = dict.fromkeys(("images", "model", "choice", "own"), 0.02)
OTHER_BOUND = 1e-4


def assert_as_released(release, prefix, results):
    with np.load(release.FOLDER / "results.npz") as file:
        released = {path: file[path] for path in file if path.startswith(f"{prefix}/")}
    found = release.flat(prefix, results)
    assert found.keys() == released.keys()
    for path, expected in released.items():
        assert (found[path].dtype, found[path].shape) == (expected.dtype, expected.shape), path
        bound = max(BOUNDS.get(part, OTHER_BOUND) for part in path.split("/"))
        np.testing.assert_allclose(found[path], expected, rtol=0, atol=bound, err_msg=path)


def load(release, name):
    return keras.saving.load_model(release.FOLDER / f"{name}.keras")


@pytest.fixture
def three_bits(monkeypatch):
    """At the frozen factor of 0.4, `RandAugment` kept 3 bits and now keeps 5: see CHANGELOG.md."""
    monkeypatch.setattr(operations, "bits_kept", {0.4: 3}.get)


@pytest.mark.parametrize("name", once_but(v0_1_0.NAMES, "RandomBrightness"))
def test_two_calls_with_a_seed_of_0_1_0(name, monkeypatch, three_bits):
    for each in ("RandAugment", "RandomElasticTransform", "RandomRotation"):
        # The changelog's upgrade step for reflecting beside boxes.
        monkeypatch.setitem(v0_1_0.LAYERS, each, {**v0_1_0.LAYERS[each], "fill_mode": "reflect"})
    assert_as_released(v0_1_0, name, v0_1_0.two_calls(name))


@pytest.mark.parametrize("name", once_but(v0_2_0.NAMES, "RandomGrain", "RandomLean"))
def test_two_calls_with_a_seed_of_0_2_0(name):
    assert_as_released(v0_2_0, name, v0_2_0.two_calls(name))


@pytest.mark.parametrize("name", once_but(v0_1_0.MODELS, "augmented"))
def test_a_saved_model_of_0_1_0(name):
    assert_as_released(v0_1_0, name, v0_1_0.model_results(load(v0_1_0, name)))


@pytest.mark.parametrize("name", once_but(v0_2_0.MODELS, "lambda_on_the_dict", "lambda_on_images"))
def test_a_saved_model_of_0_2_0(name):
    assert_as_released(v0_2_0, name, v0_2_0.model_results(name, load(v0_2_0, name)))


@pytest.mark.once
@pytest.mark.parametrize("name", v0_1_0.MODELS)
def test_saved_weights_of_0_1_0(name):
    model = v0_1_0.MODELS[name]()
    model(v0_1_0.images())  # builds it
    model.load_weights(v0_1_0.FOLDER / f"{name}.weights.h5")
    assert_as_released(v0_1_0, name, v0_1_0.model_results(model))


@pytest.mark.parametrize("name", once_but(v0_2_0.SAVED_WEIGHTS, "own"))
def test_saved_weights_of_0_2_0(name):
    model = v0_2_0.built(name)
    model.load_weights(v0_2_0.FOLDER / f"{name}.weights.h5")
    assert_as_released(v0_2_0, name, v0_2_0.model_results(name, model))


def test_every_layer_of_0_1_0_opens_with_its_arguments():
    model = load(v0_1_0, "every_layer")
    assert model.targets == {"a": "labels"}
    lines = (v0_1_0.FOLDER / "configs.jsonl").read_text().splitlines()
    for layer, released in zip(model.augment.layers, map(json.loads, lines), strict=True):
        config = json.loads(json.dumps(layer.get_config()))
        assert {name: config[name] for name in released} == released


@pytest.mark.once
def test_every_layer_of_0_1_0_goes_on_with_its_next_draws(three_bits):
    assert_as_released(v0_1_0, "every_layer", v0_1_0.member_results(load(v0_1_0, "every_layer")))


@pytest.mark.once
def test_every_layer_of_0_2_0_goes_on_with_its_next_draws():
    assert_as_released(v0_2_0, "every_layer", v0_2_0.every_result(load(v0_2_0, "every_layer")))


@pytest.mark.once
def test_layers_saved_with_the_default_fill_mode_and_kernel_size_keep_them():
    assert_as_released(v0_2_0, "defaults", v0_2_0.default_results(load(v0_2_0, "defaults")))


def test_the_files_of_0_2_0_open_with_the_same_seeds_on_every_backend():
    """They were written on TensorFlow, where every layer had been called once."""
    for name in ("every_layer", "defaults"):
        states = [np.asarray(v.numpy()) for v in load(v0_2_0, name).non_trainable_variables]
        assert len(states) > 5 and {int(state[1]) for state in states} == {1}
