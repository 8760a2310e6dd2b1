"""What every layer promises inside a model. One model holds them all, to compile once.

What a model does with a layer is the same for all, so TensorFlow and JAX take one of each base.
"""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers import helpers
from tests.layers.helpers import (
    BACKEND,
    CROPS,
    EVERY,
    HEIGHT,
    ONE_OF_EACH_BASE,
    RANDOM,
    WIDTH,
    make,
    noise,
    numpy,
)

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs TensorFlow's graphs")
NAMES = list(EVERY if BACKEND == "torch" else ONE_OF_EACH_BASE)


def chain():
    return kgs.layers.Pipeline([make("RandomFlip"), make("RandomZoom"), make("RandomInvert")])


def all_layers(names=NAMES):
    return {**{name: make(name) for name in names}, "Pipeline": chain()}


def apply(layer, images):
    """In a model, a mixing layer needs labels."""
    if type(layer).__name__ not in helpers.MIXING:
        return layer(images)
    return layer({"images": images, "labels": images[:, 0, 0]})["images"]


def side_by_side(shape=(HEIGHT, WIDTH, 3), weights=True, names=NAMES):
    """A model with one output for each layer."""
    images = keras.Input(shape)
    outputs = {name: apply(layer, images) for name, layer in all_layers(names).items()}
    if weights:
        outputs["head"] = keras.layers.Dense(1, kernel_initializer="ones")(images)
    return keras.Model(images, outputs)


def assert_same(results, expected):
    for name in expected:
        # A compiler may round differently, which can tip a pixel over a threshold.
        wrong = np.abs(results[name] - expected[name]) > 0.02
        assert wrong.mean() < (0.01 if name in helpers.POLICIES else 1e-9), name


def eagerly(x, calls=1, training=True, names=NAMES):
    layers = all_layers(names)
    return [
        {name: numpy(layer(x, training=training)) for name, layer in layers.items()}
        for _ in range(calls)
    ]


def test_a_model_with_them_all_trains_with_xla_on_and_moves_every_seed():
    images = keras.Input((HEIGHT, WIDTH, 3))
    pooled = [
        keras.layers.GlobalMaxPooling2D()(apply(layer, images)) for layer in all_layers().values()
    ]
    model = keras.Model(images, keras.layers.Dense(1)(keras.layers.Add()(pooled) / 1e4))
    model.compile("sgd", "mse", jit_compile=BACKEND != "torch")
    history = model.fit(noise(), np.zeros(16), batch_size=8, epochs=2, verbose=0).history
    assert model.jit_compile == (BACKEND != "torch")
    assert np.isfinite(history["loss"]).all()
    in_the_pipeline, in_the_choice = 3, 3 * ("RandomChoice" in NAMES)
    count = len(RANDOM.keys() & NAMES) + in_the_pipeline + in_the_choice
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [4] * count


def test_a_model_with_weights_does_not_augment_unless_told_to():
    model, x = side_by_side(), noise()
    (resting,) = eagerly(x, training=False)
    for name in (RANDOM.keys() & NAMES) - set(CROPS):
        np.testing.assert_array_equal(resting[name], x)
    assert_same(numpy(model(x)), resting)
    assert_same(model.predict(x, verbose=0), resting)
    assert_same(numpy(model(x, training=True)), eagerly(x)[0])


@pytest.mark.colab
def test_an_export_does_not_augment(tmp_path):
    model, x = side_by_side(), noise()
    if BACKEND == "torch":  # `model.export` needs torch_xla there
        import torch

        class Served(torch.nn.Module):
            def forward(self, images):
                return model(images)

        x = torch.from_numpy(x)
        served = torch.export.export(Served(), (x,), strict=False).module()(x)
    else:
        import tensorflow as tf

        model.export(tmp_path, verbose=False)
        loaded = tf.saved_model.load(tmp_path)
        served = keras.tree.map_structure(np.asarray, loaded.serve(x))
    assert_same(numpy(served), eagerly(x, training=False)[0])


@on_tensorflow
@pytest.mark.slow
def test_in_a_dataset_map_of_unknown_sizes_all_augment_with_new_draws_in_each_pass():
    import tensorflow as tf

    stack = side_by_side((None, None, 3), weights=False, names=EVERY)
    batches, spec = [noise(), noise(3, 4, 20, 3)], tf.TensorSpec((None, None, None, 3))
    dataset = tf.data.Dataset.from_generator(lambda: batches[:1], output_signature=spec)
    dataset = dataset.map(lambda x: stack(x))
    assert dataset.element_spec["RandomCrop"].shape[1:] == (6, 8, 3)
    for expected in eagerly(noise(), calls=2, names=EVERY):
        assert_same(next(dataset.as_numpy_iterator()), expected)
    batches.reverse()
    assert next(dataset.as_numpy_iterator())["RandomCrop"].shape == (3, 6, 8, 3)


def test_a_reloaded_model_goes_on_with_the_next_draws(tmp_path):
    model, x = side_by_side(), noise()
    model(x, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_same(*numpy([each(x, training=True) for each in (loaded, model)]))


@pytest.mark.colab
def test_a_weights_file_holds_the_seed_even_if_none_was_given(tmp_path):
    def build():
        layers = [kgs.layers.RandomHue(0.5), kgs.layers.Pipeline([kgs.layers.RandomFlip()])]
        return keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), *layers, keras.layers.Dense(3)])

    first, second = build(), build()
    first(noise(), training=True)
    first.save_weights(tmp_path / "a.weights.h5")
    second.load_weights(tmp_path / "a.weights.h5")
    np.testing.assert_array_equal(*numpy([m(noise(), training=True) for m in (first, second)]))


@pytest.mark.once
@pytest.mark.colab
def test_weights_saved_with_the_layers_of_keras_load(tmp_path):
    def build(library):
        names = [name for name in RANDOM if hasattr(keras.layers, name)]
        options = {**RANDOM, "RandomGaussianBlur": {}}
        layers = [getattr(library, name)(**options[name]) for name in names]
        inner = library.Pipeline([library.RandomFlip(), keras.layers.Dense(3)])
        return keras.Sequential(
            [keras.Input((HEIGHT, WIDTH, 3)), inner, *layers, keras.layers.Dense(2)]
        )

    theirs, ours = build(keras.layers), build(kgs.layers)
    theirs.save_weights(tmp_path / "a.weights.h5")
    ours.load_weights(tmp_path / "a.weights.h5")
    assert len(ours.weights) == 4
    for a, b in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)
