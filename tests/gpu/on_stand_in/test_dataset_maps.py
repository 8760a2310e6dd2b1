"""On a machine with a GPU, a layer's path follows where its operations run."""

import keras
import pytest

import keras_gpu_sources as kgs
from tests.gpu.keras_model import BACKEND

pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="is about TensorFlow's graphs")


def test_a_layer_compiles_itself_for_the_cpu_and_not_for_the_gpu(framework):
    import tensorflow as tf

    layer, images = kgs.layers.RandomRotation(0.1), tf.zeros((2, 32, 32, 3))
    layer.build(images.shape)
    seen = {}

    def traced(name):
        def call(x):
            result = layer(x, training=True)
            operations = tf.compat.v1.get_default_graph().get_operations()
            seen[name] = any("_XlaMustCompile" in op.node_def.attr for op in operations)
            return result

        return call

    tf.function(traced("model")).get_concrete_function(images)
    tf.data.Dataset.from_tensors(images).map(traced("map"))
    with keras.device("cpu:0"):
        tf.function(traced("cpu")).get_concrete_function(images)
    assert seen == {"model": False, "map": True, "cpu": True}
