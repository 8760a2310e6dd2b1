"""Models that users have saved must keep opening.

`saved_by_0_1.keras` was written by release 0.1: an `Augmented` model around a Pipeline of every
layer in `helpers.EVERY`, after one call in training. Never write it again; add another.
"""

from pathlib import Path

import keras
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import make, numpy


@pytest.mark.colab
def test_a_model_saved_by_the_first_release_opens_with_its_arguments_and_seeds():
    model = keras.saving.load_model(Path(__file__).with_name("saved_by_0_1.keras"))
    assert isinstance(model, kgs.Augmented) and model.targets == {"a": "labels"}
    assert len(model.augment.layers) == 26
    for layer in model.augment.layers:
        assert layer.get_config() == make(type(layer).__name__, name=layer.name).get_config()
    assert [numpy(seed).tolist() for seed in model.augment.variables] == [[7, 1]] * 24
