"""Fit, save, load and fit on equals fitting straight through, the optimizer included."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import processes
from tests.layers.helpers import noise, numpy

X = noise(8, 6, 6, 3) / 255
Y = noise(8, 6, 6, 1, seed=1) / 255


def augment():
    return [kgs.layers.RandomFlip(), kgs.layers.RandomBrightness(0.2, (0, 1))]


def network(*front):
    return keras.Sequential([keras.Input(X.shape[1:]), *front, keras.layers.Dense(1)])


MODELS = {
    "stock": network,
    "layers": lambda: network(*augment()),
    "augmented": lambda: kgs.Augmented(network(), augment(), "segmentation_masks"),
}


def compiled(model):
    model.compile(keras.optimizers.Adam(0.05), "mse")
    return model


def fit(model):
    model.fit(X, Y, batch_size=4, shuffle=False, verbose=0)
    return model


def state(model):
    return numpy([*model.variables, *model.optimizer.variables])


def go_on(folder):
    """Runs in a new process, in which every unseeded layer and weight starts otherwise."""
    keras.utils.set_random_seed(1)
    for name, build in MODELS.items():
        path = Path(folder) / name
        fresh = compiled(build())
        fresh.optimizer.build(fresh.trainable_variables)  # as a stock model needs
        fresh.load_weights(f"{path}.weights.h5")
        np.savez(f"{path}.weights.npz", *state(fit(fresh)))
        np.savez(f"{path}.keras.npz", *state(fit(keras.saving.load_model(f"{path}.keras"))))


@pytest.mark.once
@pytest.mark.slow
def test_a_new_process_goes_on_as_if_it_had_not_stopped(tmp_path):
    keras.utils.set_random_seed(0)
    models = {name: fit(compiled(build())) for name, build in MODELS.items()}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
        model.save_weights(tmp_path / f"{name}.weights.h5")
    processes.run("-c", f"import {__name__} as test; test.go_on({str(tmp_path)!r})")
    for name, model in models.items():
        expected = state(fit(model))
        for form in ("keras", "weights"):
            with np.load(tmp_path / f"{name}.{form}.npz") as found:
                for left, right in zip(found.values(), expected, strict=True):
                    np.testing.assert_array_equal(left, right, f"{name}.{form}")


def built_normalization():
    layer = keras.layers.Normalization()
    layer.adapt(X)
    return layer


@keras.saving.register_keras_serializable("tests")
class Strength(kgs.layers.Pipeline):
    def __init__(self, strength, **kwargs):
        super().__init__([kgs.layers.RandomBrightness(strength, (0, 1))], **kwargs)
        self.strength = strength


@keras.saving.register_keras_serializable("tests")
class Trainer(kgs.Augmented):
    def __init__(self, model, strength=0.1, **kwargs):
        super().__init__(model, Strength(strength), "segmentation_masks", **kwargs)


@pytest.mark.colab
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [kgs.layers.Pipeline([built_normalization()]), *augment()],
        lambda: [keras.layers.Normalization(mean=0.5, variance=0.1), *augment()],
        lambda: Strength(0.3),
    ],
)
def test_the_optimizer_comes_back_whenever_the_parts_were_built(layers, tmp_path):
    model = fit(compiled(kgs.Augmented(network(), layers(), "segmentation_masks")))
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    keras.tree.map_structure(np.testing.assert_array_equal, state(loaded), state(model))
    np.testing.assert_array_equal(numpy(loaded(X)), numpy(model(X)))


@pytest.mark.once
def test_a_subclass_keeps_its_own_arguments(tmp_path):
    model = fit(compiled(Trainer(network(), strength=0.3)))
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert loaded.augment.strength == 0.3
    keras.tree.map_structure(np.testing.assert_array_equal, state(loaded), state(model))


@pytest.mark.colab
def test_the_optimizer_of_a_released_file_comes_back(tmp_path):
    import h5py

    path = Path(__file__).parents[1] / "data" / "released_adam.keras"
    zipfile.ZipFile(path).extract("model.weights.h5", tmp_path)
    with h5py.File(tmp_path / "model.weights.h5") as file:
        saved = [file[f"optimizer/vars/{i}"][()] for i in range(6)]
    assert saved[0] == 2
    found = numpy(keras.saving.load_model(path).optimizer.variables)
    keras.tree.map_structure(np.testing.assert_array_equal, list(found), saved)
