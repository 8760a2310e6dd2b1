"""Volumes and clips in `Augmented`, and the manual's page on them."""

import re

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import processes
from tests.layers.helpers import BACKEND, EVERY_3D, make, noise, numpy, volumes

pytestmark = pytest.mark.once


def trainer_of(augment, shape, **options):
    """Its model is the identity, so the loss is 0 only if `y` has moved as `x` has."""
    same = keras.layers.Dense(3, kernel_initializer="identity")
    trainer = kgs.Augmented(keras.Sequential([keras.Input(shape), same]), augment, **options)
    trainer.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=BACKEND != "torch")
    return trainer


def test_volumes_train_with_their_targets_and_go_on_after_loading(tmp_path):
    augment = [make(name) for name in EVERY_3D if "Blur" not in name]
    trainer, x = trainer_of(augment, (3, 6, 8, 3), targets="pixel_targets"), volumes()
    history = trainer.fit(x, x, batch_size=8, validation_data=(x, x), verbose=0).history
    assert history["loss"][0] < 1e-3 and history["val_loss"][0] < 1e-3
    assert {int(numpy(layer.generator.state.value)[1]) for layer in augment} == {2}

    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    np.testing.assert_allclose(loaded.predict(x, verbose=0), x[:, 1:4, 2:8, 2:10], atol=1e-4)
    np.testing.assert_array_equal(
        *(numpy(model.augment(x, training=True)) for model in (loaded, trainer))
    )


def test_clips_train_with_their_targets():
    augment = [make("RandomRotation"), make("RandomCrop"), make("CutMix")]
    trainer, x = trainer_of(augment, (2, 6, 8, 3), targets="pixel_targets"), noise(8, 2, 10, 12, 3)
    assert trainer.fit(x, x, verbose=0).history["loss"][0] < 1e-3


def test_volumes_as_y_need_their_kind_named():
    for y in (volumes(), volumes()[:, :, ::2, ::2]):
        pool = keras.layers.AveragePooling3D((1, 10 // y.shape[2], 12 // y.shape[3]))
        trainer = kgs.Augmented(keras.Sequential([pool]), make("RandomFlip3D"))
        trainer.compile("sgd", "mae")
        with pytest.raises(ValueError, match="What is `y`"):
            trainer.fit(volumes(), y, verbose=0)


def test_the_manuals_code_runs():
    page = (processes.ROOT / "docs" / "clips-and-volumes.md").read_text()
    blocks, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    exec("\n".join(blocks), names)
    assert len(names["figure"].axes) == 6 * 4
    assert tuple(names["moved"]["images"].shape) == (2, 8, 24, 24, 3)
