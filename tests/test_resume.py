"""A run that is killed and started again ends with the weights of one that never stopped."""

import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import processes
from tests.sources.helpers import BACKEND

pytestmark = pytest.mark.slow


def draw(batch):
    x = batch.uniform((batch.size, 6, 6, 3))
    return x, x[:, :3].mean(axis=(1, 2))


def failing(batch):
    x, y = draw(batch)
    y[batch.step % 4] = np.nan
    return x, y


def sample(item, rng):
    return rng.random((6, 6, 3), "float32"), [item / 10] * 3


def sources():
    images = np.random.default_rng(0).random((14, 6, 6, 3), "float32")
    options = {"batch_size": 4, "seed": 1, "device": "cpu"}
    real = kgs.ArraySource((images, images[:, 0, 0]), shuffle=True, **options)
    simulated, other = (
        kgs.DeviceSource(failing, num_batches=3, drop_nonfinite=True, **options | {"seed": seed})
        for seed in (1, 2)
    )
    replay = kgs.ReplaySource(simulated, capacity=10, reuse=3, device="cpu", verbose=False)
    parts = [replay, real, other.cache(shuffle=True, verbose=False)]
    every = {
        "made of sources": (kgs.MixedSource(parts, num_batches=4, device="cpu"), None),
        "passes": (kgs.DeviceSource(draw, num_batches=4, **options), None),
        "endless": (kgs.DeviceSource(draw, **options), 4),
        "array": (kgs.ArraySource((images, images[:, 0, 0]), shuffle=True, **options), 3),
        "sample": (kgs.SampleSource(sample, range(16), shuffle=True, **options), None),
    }
    # Each run compiles the model, but on torch. Elsewhere the first source stands for the rest.
    return every if BACKEND == "torch" else dict([next(iter(every.items()))])


class Stop(keras.callbacks.Callback):
    """Stops the run in the middle of its third epoch."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == (2, 2):
            self.how()


def train(source, steps, folder, *callbacks):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((6, 6, 3)),
            kgs.layers.Pipeline([kgs.layers.RandomFlip(), kgs.layers.RandomRotation(0.1)]),
            kgs.layers.RandomBrightness(0.2, (0, 1)),
            keras.layers.Flatten(),
            keras.layers.Dense(3),
        ]
    )
    model.compile("adam", "mse")
    callbacks = [keras.callbacks.BackupAndRestore(str(folder)), *callbacks]
    history = model.fit(source, epochs=4, steps_per_epoch=steps, callbacks=callbacks, verbose=0)
    return history.epoch, model.get_weights()


def die(folder):
    """Leaves a backup for each source. The last run is killed; the others are abandoned."""

    def abandon():
        raise InterruptedError

    *others, last = reversed(sources().items())
    for name, (source, steps) in others:
        try:
            train(source, steps, folder / name, Stop(abandon))
        except InterruptedError:
            continue
    train(*last[1], folder / last[0], Stop(lambda: os.kill(os.getpid(), signal.SIGKILL)))


def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    processes.run("-m", "tests.test_resume", tmp_path, returncode=-signal.SIGKILL)
    for name, (source, steps) in sources().items():
        epochs, resumed = train(source, steps, tmp_path / name)
        assert epochs == [2, 3], name
        _, unbroken = train(*sources()[name], tmp_path / "fresh")
        np.testing.assert_equal(resumed, unbroken, err_msg=name)


if __name__ == "__main__":
    die(Path(sys.argv[1]))
