"""Two traces serve all that is asked of a layer: one graph for XLA, and one for without it."""

import functools
import re

import keras
import tensorflow as tf
from tensorflow.python.framework import kernels

from tests.layers.compiled import results
from tests.layers.helpers import VARIANTS

HOST_CALLS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# The executor handles these itself.
NO_KERNEL = ("Placeholder", "NoOp", "Const", "IdentityN")

kernels_for = functools.cache(lambda kind: kernels.get_registered_kernels_for_op(kind).kernel)


def check(name):
    layer, data = VARIANTS[name]()
    # TensorFlow keeps int32 inputs on the host before any layer sees them.
    data = keras.tree.map_structure(lambda x: x.astype("int64") if x.dtype == "int32" else x, data)
    data["images"] = data["images"].astype("uint8")
    graph = traced(layer, data, xla=False)
    assert off_the_gpu(graph) == set()
    assert len(loops(graph)) == results.loops_in(name)
    assert may_use_tf32(graph, xla=False) == []
    if len(data["images"]) == 1:  # a filter takes the samples for channels
        assert may_use_tf32(traced(layer, data, xla=False, batch=1), xla=False) == []
    results.assert_as_on_torch(name, graph, data, spoil=False)
    results.assert_empty(name, graph(keras.tree.map_structure(lambda x: x[:0], data)))

    layer, data = VARIANTS[name]()
    executable = traced(layer, data, xla=True)
    assert len(loops(executable)) == results.loops_in(name)
    assert may_use_tf32(executable, xla=True) == []
    results.assert_as_on_torch(name, executable, data)


def traced(layer, data, xla, batch=None):
    """Without XLA the batch size is unknown, so no Python can have looped over the samples."""

    def spec(x):
        return tf.TensorSpec((len(x) if xla else batch, *x.shape[1:]), x.dtype)

    return tf.function(
        lambda x: layer(x, training=True),
        input_signature=[keras.tree.map_structure(spec, data)],
        jit_compile=xla,
        autograph=False,
    )


def operations(function):
    """Those of its graph and of the functions that it calls."""
    graph = function.get_concrete_function().graph
    yield from graph.get_operations()
    for inner in graph._functions.values():
        yield from inner.graph.get_operations()


def loops(function):
    return [op.type for op in operations(function) if re.search("While|TensorList|Map", op.type)]


def may_use_tf32(function, xla):
    """From Ampere on, cuBLAS and cuDNN may round float32 factors to 10 bits."""

    def has_its_own_kernel(op):
        """Without XLA, TensorFlow has one for two channels or more."""
        if xla or op.type != "DepthwiseConv2dNative":
            return False
        images = op.inputs[0]
        return images.op.type == "Pad" if images.shape[-1] is None else images.shape[-1] > 1

    return [
        op.type
        for op in operations(function)
        if re.search("MatMul|Conv[23]|Einsum|XlaDot|XlaConv", op.type)
        and not has_its_own_kernel(op)
    ]


def off_the_gpu(function):
    return {
        f"{op.type} {[x.dtype.name for x in op.inputs]}"
        for op in operations(function)
        if leaves_the_gpu(op)
    }


def leaves_the_gpu(op):
    """True if no GPU kernel takes these dtypes, or if the kernel keeps bulk data on the host."""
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

    found = kernels_for(op.type)
    usable = [
        k for k in found if k.device_type in ("GPU", "DEFAULT") and all(map(takes, k.constraint))
    ]
    return op.type in HOST_CALLS or all(map(on_host, usable))
