"""In a TensorFlow graph without XLA, random layers compile their own arithmetic for the CPU.

The control is the same layer run eagerly, which other tests hold to SciPy and to Keras.
"""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import (
    ALL,
    BACKEND,
    EVERY_3D,
    make,
    noise,
    numpy,
    portable,
    slow_but,
    with_targets,
)

if BACKEND != "tensorflow":
    pytest.skip("needs TensorFlow's graphs", allow_module_level=True)

import tensorflow as tf

SIZE = (20, 26)  # just enough pixels
# The base compiles every pixel layer alike. These differ in what they do with the batch size.
PIXEL = ("RandomBrightness", "RandomGaussianBlur", "RandomGaussianNoise", "RandomErasing")
WARPS = ("RandomRotation", "RandomPerspective", "RandomElasticTransform", "RandomResizedCrop")
VOLUMES = ("RandomAffine3D", "RandomElasticTransform3D", "RandomGaussianBlur3D")
NAMES = (*PIXEL, *WARPS, *VOLUMES)


def traced(function, shape=(None, *SIZE, 3)):
    return tf.function(function, input_signature=[tf.TensorSpec(shape)], autograph=False)


def compiles(graph):
    return "_XlaMustCompile" in str(graph.get_concrete_function().graph.as_graph_def())


def images(name="", batch=6):
    return noise(batch, *([3] if name in EVERY_3D else []), *SIZE, 3)


def chain(**options):
    names = ("RandomRotation", "RandomColorJitter", "RandomGaussianNoise")
    return kgs.layers.Pipeline([make(name, p=0.7, **options) for name in names])


def assert_same(found, expected, atol=1e-2):
    for a, b in zip(*map(keras.tree.flatten, numpy([found, expected])), strict=True):
        np.testing.assert_allclose(a, b, atol=atol, strict=True)


@pytest.mark.parametrize("name", slow_but(NAMES, "RandomBrightness", "RandomRotation"))
def test_it_gives_the_eager_result(name):
    layer, twin, x = make(name, p=0.7), make(name, p=0.7), images(name)
    x[:3, ..., 9, 9, 0] = np.nan
    graph = traced(layer, (None, *x.shape[1:]))
    assert compiles(graph)
    for batch in (x, x[:0], x):
        assert_same(graph(batch), twin(batch))


@pytest.mark.parametrize("size", [(None, 26), (19, 26)], ids=["unknown", "tiny"])
def test_the_portable_code_is_not_compiled_for_other_image_sizes(size):
    with portable():
        assert not compiles(traced(chain(), (None, *size, 3)))


def test_a_routine_is_not_compiled_for_each_size_of_image():
    assert not compiles(traced(chain(), (None, None, 26, 3)))


def test_a_users_transform_is_not_compiled():
    class OnTheHost(kgs.layers.PixelLayer):
        def transform(self, images, draws):
            return tf.ensure_shape(tf.numpy_function(np.sqrt, [images], "float32"), images.shape)

    assert_same(traced(OnTheHost())(images()), np.sqrt(images()))


def test_nothing_is_compiled_at_inference_so_that_a_model_exports():
    def every_layer(volumes):
        inputs = {name: volumes if name in EVERY_3D else volumes[:, 0] for name in layers}
        return [layer(inputs[name], training=False) for name, layer in layers.items()]

    layers = {name: make(name) for name in ALL}
    layers["enlarging"] = make("RandomCrop", height=30, width=30)
    layers["merged"] = kgs.layers.Pipeline([make("RandomZoom"), make("RandomResizedCrop")])
    assert not compiles(traced(every_layer, (None, 3, *SIZE, 3)))


def test_clips_of_unknown_length_and_their_targets_in_a_parallel_map():
    data = with_targets("", noise(2, 3, *SIZE, 3))
    layer, twin = (chain(bounding_box_format="xyxy") for _ in range(2))

    def spec(x):
        return tf.TensorSpec((None, None, *x.shape[2:]), x.dtype)

    specs = keras.tree.map_structure(spec, data)
    dataset = tf.data.Dataset.from_generator(lambda: [data], output_signature=specs)
    (found,) = dataset.map(layer, num_parallel_calls=2)
    assert_same(found, twin(data))


@pytest.mark.slow
def test_a_gradient_penalty_is_the_eager_one():
    def penalty_of(layer):
        def gradients(x):
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = (layer(x) / 255) ** 2
                first = 255 * inner.gradient(y, x)
                penalty = first**2
            return first, 255 * outer.gradient(penalty, x)

        return gradients

    def layers():
        return kgs.layers.Pipeline([make("RandomRotation"), make("RandomContrast")])

    x = tf.constant(np.random.default_rng(0).uniform(90, 160, images().shape), "float32")
    expected = penalty_of(layers())(x)
    assert min(np.abs(gradient).mean() for gradient in expected) > 0.1
    assert_same(traced(penalty_of(layers()))(x), expected)


def test_a_saved_model_that_augments_needs_no_xla_and_goes_on_with_the_next_draws(tmp_path):
    module, layer, twin = tf.Module(), chain(), chain()
    module.seeds = [variable.value for variable in layer.variables]
    module.augment = traced(lambda x: layer(x, training=True))
    tf.saved_model.save(module, tmp_path)
    assert b"_XlaMustCompile" not in (tmp_path / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(tmp_path)
    for _ in range(2):
        assert_same(loaded.augment(images()), twin(images()))
