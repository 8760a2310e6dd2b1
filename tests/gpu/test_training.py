"""`fit`, `evaluate` and `predict` on a GPU give what NumPy does."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu.keras_model import BACKEND
from tests.gpu.regression import (
    COLUMNS,
    EPOCHS,
    KINDS,
    assert_on_first_gpu,
    assert_trained_as_by_numpy,
    batches_of,
    dense,
    full_precision,
    source_of,
)

pytestmark = [pytest.mark.gpu, pytest.mark.framework_kernels]

WEIGHTS = {0: 0.5, 2: 3.0}
# On torch `jit_compile=True` is `torch.compile`, which Keras does not choose by itself.
XLA = [False] if BACKEND == "torch" else [True, False]


@pytest.fixture(autouse=True)
def exact_products(framework):
    with full_precision():
        yield


def check_fit(kind="device", labels=False, class_weight=None, **options):
    model, source = dense(labels, **options), source_of(kind, labels)
    model.fit(source, epochs=EPOCHS, class_weight=class_weight, verbose=0)
    assert model.jit_compile == options.get("jit_compile", BACKEND != "torch")
    assert_on_first_gpu(model, source)
    assert_trained_as_by_numpy(model, batches_of(kind, labels), class_weight)


@pytest.mark.parametrize("jit_compile", XLA)
@pytest.mark.parametrize(
    "options",
    [{}, {"labels": True, "metrics": ["accuracy"]}, {"labels": True, "class_weight": WEIGHTS}],
    ids=["regression", "int32 labels", "class_weight"],
)
def test_fit(jit_compile, options):
    check_fit(jit_compile=jit_compile, **options)


@pytest.mark.parametrize("jit_compile", XLA)
@pytest.mark.parametrize("steps", [5, 16])
def test_fit_with_several_steps_an_execution(jit_compile, steps):
    check_fit(labels=True, jit_compile=jit_compile, steps_per_execution=steps)


@pytest.mark.parametrize("kind", KINDS)
def test_fit_on_each_source_in_any_order(model, kind):
    check_fit(kind, labels=True, class_weight=WEIGHTS)


def test_fit_eagerly():
    check_fit(run_eagerly=True, jit_compile=False)


def test_a_cpu_source_trains_a_model_on_the_gpu(framework):
    model = dense()
    model.fit(source_of(device="cpu"), epochs=EPOCHS, verbose=0)
    assert framework.gpu_of(model.weights[0].value) == 0
    assert_trained_as_by_numpy(model, batches_of())


@pytest.mark.parametrize("kind", KINDS)
def test_evaluate_and_predict(kind):
    model, source = dense(), source_of(kind)
    model.set_weights([np.full((COLUMNS, 1), 0.5), np.zeros(1)])
    y = np.concatenate([y for _, y in batches_of(kind, epochs=1)])
    assert model.evaluate(source, verbose=0) == pytest.approx(np.mean(y**2) / 4, rel=1e-5)
    in_order = source if kind == "device" else source.cache(shuffle=False, verbose=False)
    np.testing.assert_allclose(model.predict(in_order, verbose=0), y / 2, atol=1e-6)
    assert_on_first_gpu(model, source)


def test_augmented_moves_masks_with_their_images():
    """The mask is the image's first channel, so one weight learns it only if both move alike."""

    def routine(batch):
        images = batch.uniform((batch.size, 6, 6, 2))
        return images, images[..., :1]

    layer = keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False)
    augment = [kgs.layers.RandomFlip(seed=1), kgs.layers.RandomCrop(4, 4, seed=2)]
    model = kgs.Augmented(
        keras.Sequential([keras.Input((4, 4, 2)), layer]), augment, targets="segmentation_masks"
    )
    model.compile(keras.optimizers.SGD(1.0), "mse")
    source = kgs.DeviceSource(routine, batch_size=4, num_batches=80, seed=0)
    model.fit(source, verbose=0)
    assert_on_first_gpu(model, source)
    np.testing.assert_allclose(layer.get_weights()[0], [[1], [0]], atol=1e-3)
