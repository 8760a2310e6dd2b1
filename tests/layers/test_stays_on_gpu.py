"""With no GPU: every operation of every layer has a GPU kernel, and nothing calls the host."""

import re

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.layers.helpers import BACKEND, EVERY, VARIANTS, make, noise, with_targets

pytestmark = pytest.mark.slow

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="reads TensorFlow's graph")
FURTHER = ("detection", "volumes", "clips", "GaussianBlur3D", "RandomGaussianBlur3D")
NAMES = [*EVERY, "Pipeline", *FURTHER]
HOST_CALLS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# The executor handles these itself.
NO_KERNEL = ("Placeholder", "NoOp", "Const", "IdentityN")


def targets(name, dtype="float32"):
    data = VARIANTS[name]()[1] if name in FURTHER else with_targets(name, noise())
    return {**data, "images": data["images"].astype(dtype)}


def build(name):
    if name in FURTHER:
        return VARIANTS[name]()[0]
    if name != "Pipeline":
        return make(
            name,
            bounding_box_format="xyxy",
            **({} if "seed" not in make(name).get_config() else {"p": 0.9}),
        )
    members = [make("RandomFlip"), make("RandomZoom", fill_mode="wrap"), make("RandomCrop")]
    return kgs.layers.Pipeline(members, bounding_box_format="xyxy")


def trace(function, data, batch=None):
    import tensorflow as tf

    specs = keras.tree.map_structure(lambda x: tf.TensorSpec((batch, *x.shape[1:]), x.dtype), data)
    return tf.function(function, autograph=False).get_concrete_function(specs).graph


def operations(graph):
    """Those of the graph and of the functions that it calls."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        yield from function.graph.get_operations()


def leaves_the_gpu(op):
    """True if no GPU kernel takes these dtypes, or if the kernel keeps bulk data on the host."""
    from tensorflow.python.framework import kernels

    if op.type in NO_KERNEL:
        return False

    def takes(constraint):
        value = op.get_attr(constraint.name)
        allowed = constraint.allowed_values.list.type
        return all(
            v.as_datatype_enum in allowed for v in (value if isinstance(value, list) else [value])
        )

    def on_host(kernel):
        # Shapes and axes live on the host by design. They are vectors with a few numbers.
        names = [argument.name for argument in op.op_def.output_arg]
        return any(
            name in kernel.host_memory_arg
            and not (
                x.shape.rank <= 2 and x.shape.is_fully_defined() and x.shape.num_elements() <= 8
            )
            for name, x in zip(names, op.outputs, strict=False)
        )

    found = kernels.get_registered_kernels_for_op(op.type).kernel
    usable = [
        k for k in found if k.device_type in ("GPU", "DEFAULT") and all(map(takes, k.constraint))
    ]
    return op.type in HOST_CALLS or all(map(on_host, usable))


def offenders(graph):
    return {
        f"{op.type} {[x.dtype.name for x in op.inputs]}"
        for op in operations(graph)
        if leaves_the_gpu(op)
    }


@on_tensorflow
@pytest.mark.parametrize("name", NAMES)
def test_every_tensorflow_operation_has_a_gpu_kernel(name, as_on_a_gpu):
    layer, data = build(name), targets(name, "uint8")
    # TensorFlow keeps int32 inputs on the host before any layer sees them.
    data = keras.tree.map_structure(lambda x: x.astype("int64") if x.dtype == "int32" else x, data)
    assert offenders(trace(lambda x: layer(x, training=True), data)) == set()


@on_tensorflow
def test_the_kernel_check_catches_what_leaves_the_gpu():
    import tensorflow as tf

    for function in (
        lambda x: tf.strings.as_string(x),
        lambda x: tf.py_function(abs, [x], "float32"),
        lambda x: tf.cast(x, "int32") * 2,
    ):
        assert offenders(trace(function, noise()))


@on_tensorflow
@pytest.mark.parametrize("name", NAMES)
def test_there_is_no_loop_over_samples(name):
    """Neither in the graph, nor in the Python that made it."""
    layer, images = build(name), targets(name)["images"]
    small, large = (
        [op.type for op in operations(trace(lambda x: layer(x, training=True), images, batch))]
        for batch in (8, 11)
    )
    assert small == large
    assert not [kind for kind in small if "While" in kind or "TensorList" in kind or "Map" in kind]


@pytest.mark.skipif(BACKEND != "jax", reason="reads JAX's lowering")
@pytest.mark.parametrize("name", NAMES)
def test_jax_lowers_for_cuda_with_no_host_callback(name):
    import jax

    layer = build(name)
    seeds = [variable.value for variable in layer.variables]
    step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=True))
    text = step.trace(seeds, targets(name)).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo." in text
    assert not re.findall(r"custom_call|callback|infeed|outfeed|stablehlo\.(?:send|recv)", text)
    assert "inlineable" not in text  # the way to keep XLA from fusing on a CPU


@pytest.mark.skipif(BACKEND != "torch", reason="uses torch's meta device")
@pytest.mark.parametrize("name", NAMES)
def test_torch_never_reads_a_value_on_the_host(name):
    """Tensors on the meta device have no values, and cannot be mixed with those of the CPU."""
    with keras.device("meta"):
        data = keras.tree.map_structure(keras.ops.convert_to_tensor, targets(name))
        result = build(name)(data, training=True)
    assert np.all([x.is_meta for x in keras.tree.flatten(result)])
