"""`Augmented` on two logical CPU devices, which must be set up before the framework starts."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs

pytestmark = pytest.mark.slow

BACKEND = keras.config.backend()


@pytest.mark.skipif(BACKEND == "torch", reason="Keras has no one-process distribution on torch")
def test_each_replica_draws_its_own_numbers_and_keeps_masks_with_images():
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-m", "tests.augmented.test_distributed"]
    subprocess.run(command, check=True, env=environment, cwd=Path(__file__).parents[2])


def spread(y_true, y_pred):
    """Where in its row the mask's one bright pixel is."""
    return keras.ops.cast(keras.ops.argmax(y_true[:, 0, :, 0], axis=1), "float32")


def spread_squared(y_true, y_pred):
    return spread(y_true, y_pred) ** 2


def build():
    inner = keras.Sequential(
        [keras.Input((2, 256, 1)), keras.layers.Dense(1, kernel_initializer="identity")]
    )
    augment = [
        kgs.layers.RandomTranslation((0, 0), 0.4, interpolation="nearest", seed=0),
        kgs.layers.RandomGaussianBlur(sigma=1e-3),
    ]
    model = kgs.Augmented(inner, augment, "segmentation_masks")
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[spread, spread_squared])
    return model


def main():
    if BACKEND == "jax":
        assert len(keras.distribution.list_devices()) == 2
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        model = build()
    else:
        import tensorflow as tf

        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = build()

    # One sample for each replica, so any variance within a step is between the replicas.
    x = np.zeros((2, 2, 256, 1), "float32")
    x[:, :, 128] = 1
    history = model.fit(x, x, batch_size=2, epochs=3, validation_data=(x, x), verbose=0).history
    assert history["loss"] == history["val_loss"] == [0, 0, 0], history
    assert history["val_spread"] == [128] * 3, history
    assert len(set(history["spread"])) == 3, history
    assert (np.array(history["spread_squared"]) - np.square(history["spread"]) > 0.2).all(), history
    assert [keras.ops.convert_to_numpy(v)[1] for v in model.non_trainable_variables] == [3, 3]

    if BACKEND == "tensorflow":  # a short last batch leaves one replica with no sample
        x = x[[0, 0, 0]]
        assert model.fit(x, x, batch_size=2, verbose=0).history["loss"] == [0]


if __name__ == "__main__":
    main()
