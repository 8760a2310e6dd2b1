"""What every layer promises inside a model. One model holds them all, to compile once."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers import helpers
from tests.layers.helpers import BACKEND, CROPS, EVERY, HEIGHT, RANDOM, WIDTH, make, noise, numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*mixing images but not")
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs TensorFlow's graphs")


def chain():
    return kgs.layers.Pipeline([make("RandomFlip"), make("RandomZoom"), make("RandomInvert")])


def all_layers():
    return {**{name: make(name) for name in EVERY}, "Pipeline": chain()}


def side_by_side(shape=(HEIGHT, WIDTH, 3), weights=True):
    """A model with one output for each layer."""
    images = keras.Input(shape)
    outputs = {name: layer(images) for name, layer in all_layers().items()}
    if weights:
        outputs["head"] = keras.layers.Dense(1, kernel_initializer="ones")(images)
    return keras.Model(images, outputs)


def assert_same(results, expected):
    for name in expected:
        # A compiler may round differently, which can tip a pixel over a threshold.
        wrong = np.abs(results[name] - expected[name]) > 0.02
        assert wrong.mean() < (0.01 if name in helpers.POLICIES else 1e-9), name


def eagerly(x, calls=1, training=True):
    layers = all_layers()
    return [
        {name: numpy(layer(x, training=training)) for name, layer in layers.items()}
        for _ in range(calls)
    ]


@pytest.mark.slow
def test_compiled_steps_make_the_same_new_draws_as_eager_calls():
    step = helpers.compiled(side_by_side(weights=False))
    for expected in eagerly(noise(), calls=2):
        assert_same(step(noise()), expected)


@pytest.mark.colab
@pytest.mark.slow
def test_a_model_with_them_all_trains_with_xla_on_and_moves_every_seed():
    images = keras.Input((HEIGHT, WIDTH, 3))
    pooled = [keras.layers.GlobalMaxPooling2D()(layer(images)) for layer in all_layers().values()]
    model = keras.Model(images, keras.layers.Dense(1)(keras.layers.Add()(pooled) / 1e4))
    model.compile("sgd", "mse", jit_compile=BACKEND != "torch")
    history = model.fit(noise(), np.zeros(16), batch_size=8, epochs=2, verbose=0).history
    assert model.jit_compile == (BACKEND != "torch")
    assert np.isfinite(history["loss"]).all()
    assert [int(numpy(seed)[1]) for seed in model.non_trainable_variables] == [4] * (
        len(RANDOM) + 6  # with those in the pipeline and in the choice
    )


@pytest.mark.parametrize("xla", [False, True] if BACKEND == "tensorflow" else ["auto"])
@pytest.mark.slow
def test_weights_in_front_of_the_layers_get_gradients(xla):
    front = keras.layers.Dense(3, kernel_initializer="identity")
    layers = [make(name) for name in ("RandomRotation", "RandomGaussianBlur", "RandomColorJitter")]
    model = keras.Sequential([keras.Input((HEIGHT, WIDTH, 3)), front, *layers])
    model.compile(keras.optimizers.SGD(1e-6), "mse", jit_compile=xla)
    # Only TensorFlow traces a second batch size as unknown.
    model.fit(noise(), 0 * noise(), batch_size=10 if BACKEND == "tensorflow" else 16, verbose=0)
    assert (np.diag(numpy(front.kernel)) < 0.999).all()


@pytest.mark.colab
def test_a_model_with_weights_does_not_augment_unless_told_to():
    model, x = side_by_side(), noise()
    (resting,) = eagerly(x, training=False)
    for name in set(RANDOM) - set(CROPS):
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
def test_unknown_batch_size_height_and_width():
    import tensorflow as tf

    model = side_by_side((None, None, 3), weights=False)
    spec = tf.TensorSpec((None, None, None, 3))
    graph = tf.function(lambda x: model(x, training=True), input_signature=[spec])
    assert graph.get_concrete_function().structured_outputs["RandomCrop"].shape[1:] == (6, 8, 3)
    assert_same(numpy(graph(noise())), eagerly(noise())[0])
    assert numpy(graph(noise(3, 4, 20, 3)))["RandomCrop"].shape == (3, 6, 8, 3)


@pytest.mark.slow
def test_a_model_of_any_image_size_trains():
    layers = [make("RandomRotation"), make("RandomGaussianBlur"), make("RandomResizedCrop")]
    head = [keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers, *head])
    model.compile("adam", "mse", jit_compile=BACKEND != "torch")
    batches = ((noise(2, size, size + 1, 3), np.zeros(2)) for size in (7, 9))
    assert np.isfinite(
        model.fit(batches, steps_per_epoch=2, shuffle=False, verbose=0).history["loss"][0]
    )


@on_tensorflow
@pytest.mark.colab
@pytest.mark.slow
def test_in_a_dataset_map_they_augment_with_new_draws_in_each_pass():
    import tensorflow as tf

    stack = side_by_side(weights=False)
    dataset = tf.data.Dataset.from_tensor_slices(noise()).batch(16).map(lambda x: stack(x))
    for expected in eagerly(noise(), calls=2):
        assert_same(next(dataset.as_numpy_iterator()), expected)


RELOAD = """
import sys, keras, numpy as np, keras_gpu_sources.layers
folder = sys.argv[1]
unwanted = {"numba", "torch", "tensorflow"} - {keras.config.backend()}
assert not unwanted & set(sys.modules), unwanted & set(sys.modules)
import tests.layers.own_layers
model = keras.saving.load_model(f"{folder}/model.keras")
results = model(np.load(f"{folder}/x.npy"), training=True)
np.savez(f"{folder}/results.npz", **{k: keras.ops.convert_to_numpy(v) for k, v in results.items()})
"""


@pytest.mark.colab
@pytest.mark.slow
def test_a_model_reloaded_in_a_new_process_goes_on_with_the_next_draws(tmp_path):
    model, x = side_by_side(), noise()
    model(x, training=True)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    subprocess.run(
        [sys.executable, "-c", RELOAD, tmp_path], check=True, cwd=Path(__file__).parents[2]
    )
    assert_same(np.load(tmp_path / "results.npz"), numpy(model(x, training=True)))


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
