"""What the geometric chain adds to the training step of a small CNN."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import keras_gpu_sources as kgs
from benchmarks.harness import Contender, Report

# Leaving the augmentation out changes the loss by about ten times this.
_TOLERANCE = 1e-4


def run(report: Report) -> None:
    batch, size = (2, 32) if report.quick else (32, 224)
    title = f"A small CNN's training step: {batch} x {size} x {size} x 3"
    if not report.wants(title):
        return
    rng = np.random.default_rng(0)
    x = keras.ops.convert_to_tensor(rng.random((batch, size, size, 3), "float32"))
    y = keras.ops.convert_to_tensor(rng.integers(0, 10, batch, "int32"))
    fronts = {
        "no augmentation": [],
        "kgs.layers": [kgs.layers.Pipeline(geometric_chain(kgs.layers))],
        "keras.layers": geometric_chain(keras.layers),
    }
    contenders = [
        Contender(name, _trainer(front, x, y, report.quick), tolerance=_TOLERANCE)
        for name, front in fronts.items()
    ]
    report.race(title, contenders, abs, unit="step")


def geometric_chain(library: Any) -> list:
    return [
        library.RandomFlip("horizontal"),
        library.RandomRotation(0.1),
        library.RandomZoom(0.2),
        library.RandomTranslation(0.1, 0.1),
        library.RandomShear(0.1, 0.1),
    ]


def _trainer(front: list, x: Any, y: Any, is_quick: bool) -> Callable[[], float]:
    """A step, which returns its loss less the one that the first step must have."""
    keras.utils.set_random_seed(0)
    convolutions = [
        keras.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu")
        for width in (16, 32, 64)
    ]
    if is_quick:  # a convolution of one pixel needs no cuDNN, so this runs on the stand-in too
        convolutions = [keras.layers.Dense(16, activation="relu")]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10, activation="softmax")]
    model = keras.Sequential([keras.Input(x.shape[1:]), *front, *convolutions, *head])
    model.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy")

    # The same draws, one layer at a time and outside any step, and NumPy's cross-entropy.
    seeds = [keras.ops.convert_to_numpy(seed) for seed in model.non_trainable_variables]
    result = x
    for layer in model.layers:
        result = layer(result, training=True) if layer in front else layer(result)
    for variable, seed in zip(model.non_trainable_variables, seeds, strict=True):
        variable.assign(seed)
    chances, labels = map(keras.ops.convert_to_numpy, (result, y))
    expected = -np.log(chances[np.arange(len(labels)), labels]).mean()
    return lambda: model.train_on_batch(x, y) - expected
