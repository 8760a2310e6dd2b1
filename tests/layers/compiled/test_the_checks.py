"""Each check finds what it looks for."""

from pathlib import Path

import keras
import pytest

from tests.layers.compiled import table
from tests.layers.compiled.table import backend
from tests.layers.helpers import BACKEND, noise


@pytest.mark.once
def test_each_part_of_the_table_has_its_file():
    for number in range(1, table.FILES + 1):
        code = Path(__file__).with_name(f"test_part_{number}.py").read_text()
        assert f"table.part({number})" in code


def layer_of(function):
    layer = keras.layers.Lambda(function, output_shape=lambda shape: shape)
    layer(keras.Input(noise().shape[1:]))
    return layer


def may_use_tf32(layer):
    if BACKEND == "tensorflow":
        graphs = {xla: backend.traced(layer, noise(), xla) for xla in (False, True)}
        return all(backend.may_use_tf32(graph, xla) for xla, graph in graphs.items())
    if BACKEND == "jax":
        return backend.may_use_tf32(backend.for_cuda(backend.traced(layer, noise())))
    return backend.warm_call(layer, noise()).may_use_tf32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: keras.ops.matmul(x, keras.ops.ones((3, 2))),
        lambda x: keras.ops.depthwise_conv(x[..., :1], keras.ops.ones((2, 2, 1, 1))),
    ],
    ids=["product", "convolution"],
)
def test_what_may_use_tf32(function):
    assert may_use_tf32(layer_of(function))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="reads TensorFlow's graph")
def test_what_leaves_the_gpu_or_loops_on_tensorflow():
    import tensorflow as tf

    for function in (
        tf.strings.as_string,
        lambda x: tf.py_function(abs, [x], "float32"),
        lambda x: tf.cast(x, "int32") * 2,
    ):
        assert backend.off_the_gpu(backend.traced(layer_of(function), noise(), xla=False))
    assert backend.loops(backend.traced(layer_of(lambda x: tf.map_fn(abs, x)), noise(), xla=False))


@pytest.mark.skipif(BACKEND != "jax", reason="reads JAX's lowering")
def test_a_loop_on_jax():
    import jax

    layer = layer_of(lambda x: jax.lax.map(abs, x))
    assert backend.loops(backend.for_cuda(backend.traced(layer, noise())))


@pytest.mark.skipif(BACKEND != "torch", reason="uses torch's meta device")
def test_an_upload_on_torch():
    with keras.device("meta"):
        assert backend.warm_call(layer_of(lambda x: keras.ops.add(x, [1.0])), noise()).uploads
