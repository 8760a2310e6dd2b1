"""No layer leaves a GPU the choice of TF32, which is off by up to 2 in 255.

From Ampere on, cuBLAS and cuDNN may round float32 factors to 10 bits. So what a layer would run
on a GPU is read here, and must hold no matrix product or convolution that those libraries take.
"""

import re

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.native import native
from tests.layers.helpers import BACKEND, VARIANTS, both_ways, make, noise, numpy


def on_tensorflow(layer, data):
    import tensorflow as tf

    found = []
    for xla in (False, True):
        function = tf.function(lambda x: layer(x, training=True), jit_compile=xla, autograph=False)
        graph = function.get_concrete_function(data).graph
        for part in (graph, *(inner.graph for inner in graph._functions.values())):
            for op in part.get_operations():
                # Without XLA, TensorFlow has a kernel of its own for two channels or more.
                own = op.type == "DepthwiseConv2dNative" and not xla and op.inputs[0].shape[-1] > 1
                if re.search("MatMul|Conv[23]|Einsum|XlaDot|XlaConv", op.type) and not own:
                    found.append(op.type)
    return found


def on_jax(layer, data):
    import jax

    seeds = [variable.value for variable in layer.variables]
    step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=True))
    text = step.trace(seeds, data).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    return [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]


def on_torch(layer, data):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    found = []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.overloadpacket.__name__
            if name == "convolution":
                # torch has a kernel of its own for two or more channels that are stored as planes.
                layouts = map(torch._prims_common.suggest_memory_format, args[:2])
                if args[-1] == 1 or torch.channels_last in layouts:
                    found.append(name)
            elif name.endswith(("mm", "mv", "matmul")):
                found.append(name)
            return function(*args, **(kwargs or {}))

    with Products():
        layer(data, training=True)
    return found


may_use_tf32 = {"tensorflow": on_tensorflow, "jax": on_jax, "torch": on_torch}[BACKEND]


@pytest.mark.parametrize("name", VARIANTS)
def test_nothing_may_use_tf32(name, as_on_a_gpu):
    layer, data = VARIANTS[name]()
    # All other layers move their targets with the code of one of these, which is slow to trace.
    targets = name in ("Pipeline", "RandomElasticTransform", "MixUp", "CutMix")
    assert may_use_tf32(layer, data if targets else data["images"]) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: keras.ops.matmul(x, keras.ops.ones((3, 2))),
        lambda x: keras.ops.depthwise_conv(x[..., :1], keras.ops.ones((2, 2, 1, 1))),
    ],
)
def test_the_check_sees_a_product_and_a_convolution(function):
    layer = keras.layers.Lambda(function)
    layer(noise())
    assert may_use_tf32(layer, noise())


def test_the_filters_that_a_gpu_would_run_equal_scipy(as_on_a_gpu):
    x, kernel = noise(1, 13, 8, 1), np.random.default_rng(0).random((11, 10)) / 55

    def run(x):
        return kgs.ops.filter2d(x, kernel), kgs.ops.gaussian_blur(x, 1.3)

    for filtered, blurred in both_ways(run, x):
        expected = ndimage.correlate(x.astype(float), kernel[None, :, :, None])
        np.testing.assert_allclose(filtered, expected, rtol=0, atol=1e-3)
        expected = ndimage.gaussian_filter(x.astype(float), 1.3, axes=(1, 2))
        np.testing.assert_allclose(blurred, expected, rtol=0, atol=1e-3)


def test_the_product_that_a_gpu_would_run_equals_numpy(as_on_a_gpu):
    a, b = noise(2, 5, 12), noise(2, 12, 7, seed=1)
    for result in both_ways(native.matmul, a, b):
        np.testing.assert_array_equal(result, a @ b)


@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize("name", ["RandomElasticTransform", "RandomSharpness", "GaussianBlur"])
def test_a_callers_autocast_changes_nothing(name):
    import torch

    with torch.autocast("cpu", torch.bfloat16):
        result = make(name)(noise())
    np.testing.assert_array_equal(numpy(result), numpy(make(name)(noise())))
