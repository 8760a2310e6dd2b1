"""One trace serves all that is asked of a layer: it is lowered for CUDA, and run on the CPU."""

import re

import jax
import keras

from tests.layers.compiled import results
from tests.layers.helpers import VARIANTS


def check(name):
    layer, data = VARIANTS[name]()
    trace = traced(layer, data)
    text = for_cuda(trace)
    assert "stablehlo." in text
    assert off_the_gpu(text) == []
    assert len(loops(text)) == results.loops_in(name)
    assert may_use_tf32(text) == []
    assert "inlineable" not in text  # the way to keep XLA from fusing on a CPU

    executable, seeds = trace.lower().compile(), [variable.value for variable in layer.variables]

    def call(x):
        result, seeds[:] = executable(seeds, x)
        return result

    results.assert_as_on_torch(name, call, data)
    empty = keras.tree.map_structure(lambda x: x[:0], data)
    results.assert_empty(name, traced(layer, empty).out_info[0])


def traced(layer, data):
    step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=True))
    return step.trace([variable.value for variable in layer.variables], data)


def for_cuda(trace):
    return trace.lower(lowering_platforms=("cuda",)).as_text()


def off_the_gpu(text):
    return re.findall(r"custom_call|callback|infeed|outfeed|stablehlo\.(?:send|recv)", text)


def loops(text):
    return re.findall(r"stablehlo\.while", text)


def may_use_tf32(text):
    """From Ampere on, cuBLAS and cuDNN may round float32 factors to 10 bits."""
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    return [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]
