"""In a TensorFlow graph without XLA, colour jitter compiles its own arithmetic for the CPU."""

import numpy as np
import pytest

from tests.layers.helpers import BACKEND, HEIGHT, WIDTH, make, noise, numpy

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs TensorFlow's graphs")


def traced(function, shape=(None, HEIGHT, WIDTH, 3)):
    return tf.function(function, input_signature=[tf.TensorSpec(shape)])


@pytest.mark.parametrize(("height", "compiles"), [(HEIGHT, True), (None, False)])
def test_it_gives_the_eager_result_and_compiles_only_for_a_known_image_size(height, compiles):
    layer, twin = make("RandomColorJitter", p=0.7), make("RandomColorJitter", p=0.7)
    graph = traced(lambda x: layer(x), (None, height, WIDTH, 3))
    assert (
        "_XlaMustCompile" in str(graph.get_concrete_function().graph.as_graph_def())
    ) == compiles
    for x in (noise(), noise()[:3], noise()[:0]):
        np.testing.assert_allclose(graph(x), numpy(twin(x)), atol=2e-3, strict=True)


def test_its_gradient_is_the_eager_one():
    def gradient_of(layer):
        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = layer(x) ** 2
            return tape.gradient(y, x)

        return gradient

    x = tf.constant(np.random.default_rng(0).uniform(0, 255, noise().shape), "float32")
    expected = gradient_of(make("RandomColorJitter"))(x)
    found = traced(gradient_of(make("RandomColorJitter")))(x)
    np.testing.assert_allclose(found, expected, atol=2e-2)


def test_a_saved_model_that_augments_goes_on_with_the_next_draws(tmp_path):
    module, twin = tf.Module(), make("RandomColorJitter")
    layer = make("RandomColorJitter")
    module.seeds = [variable.value for variable in layer.variables]
    module.augment = traced(lambda x: layer(x, training=True))
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for _ in range(2):
        np.testing.assert_allclose(loaded.augment(noise()), numpy(twin(noise())), atol=2e-3)
