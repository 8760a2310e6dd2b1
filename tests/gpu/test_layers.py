"""Every layer gives on a GPU what it gives on the CPU, and makes no copy to or from the host."""

import contextlib
import functools

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu.keras_model import BACKEND
from tests.layers.helpers import EVERY, OWN, RANDOM, VARIANTS, make, noise, with_targets
from tests.stand_in import driver

pytestmark = pytest.mark.gpu

# The manual's bounds, on a scale of 0 to 255.
FILTERS = ("GaussianBlur", "RandomGaussianBlur", "Filter2D", "RandomSharpness")
FILTERS_3D = ("GaussianBlur3D", "RandomGaussianBlur3D")
FILTER_BOUND, WARP_BOUND = 0.002, 0.05
# Arguments and inputs that take another way through a layer. "volumes" has all 3-D geometry.
FURTHER = (*FILTERS_3D, "detection", "letterbox", "volumes", "clips")
MODES = {"tensorflow": ["XLA", "graph"], "jax": ["XLA"], "torch": ["eager"]}[BACKEND]
each_case = pytest.mark.parametrize(
    ("name", "mode", "channels"),
    [
        *((name, mode, 3) for name in (*EVERY, "Pipeline") for mode in MODES),
        *((name, MODES[-1], 3) for name in FURTHER),
        *([("volumes", "XLA", 3)] if BACKEND == "tensorflow" else []),
        # The frameworks would take this for an ordinary convolution, which may use TF32.
        *((name, mode, 1) for name in FILTERS for mode in MODES),
    ],
)


def build(name):
    if name in FURTHER:
        return VARIANTS[name]()[0]
    if name == "Pipeline":
        members = [make("RandomFlip"), make("RandomZoom", fill_mode="constant"), make("RandomCrop")]
        return kgs.layers.Pipeline(members, bounding_box_format="xyxy")
    return make(name, bounding_box_format="xyxy", **({"p": 0.9} if name in RANDOM else {}))


@contextlib.contextmanager
def prepared(name, data, device, mode):
    """Gives a function that calls a new layer on `data`, which is on `device` already."""
    with keras.device(device):
        layer, data = build(name), keras.tree.map_structure(keras.ops.convert_to_tensor, data)
        if BACKEND == "torch":
            yield lambda: layer(data, training=True)
        elif BACKEND == "tensorflow":
            import tensorflow as tf

            data = keras.tree.map_structure(tf.identity, data)
            graph = tf.function(lambda x: layer(x, training=True), jit_compile=mode == "XLA")
            yield lambda: graph(data)
        else:
            import jax

            step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=True))
            seeds = [variable.value for variable in layer.variables]

            def call():
                result, seeds[:] = step(seeds, data)
                return jax.block_until_ready(result)

            yield call


def data_for(name, channels):
    data = with_targets(name, noise(4, 10, 12, channels))
    if name in FURTHER:
        data = keras.tree.map_structure(lambda x: x[:4], VARIANTS[name]()[1])
    if BACKEND == "tensorflow":  # which keeps int32 on the host before any layer sees it
        data = keras.tree.map_structure(
            lambda x: x.astype("int64") if x.dtype == "int32" else x, data
        )
    return data


@functools.cache
def second_call_on_gpu(name, mode, channels):
    """Its result, and on the stand-in the driver's log."""
    with prepared(name, data_for(name, channels), "gpu:0", mode) as call:
        call()
        with driver.logged() if driver.is_installed() else contextlib.nullcontext() as log:
            return call(), log


@functools.cache
def second_call_on_cpu(name, channels):
    with prepared(name, data_for(name, channels), "cpu:0", MODES[-1]) as call:
        call()
        return call()


def test_no_layer_is_left_out():
    bases = {"PixelLayer", "GeometricLayer", "ImagesOnly"}  # which compute nothing themselves
    in_volumes = {type(layer).__name__ for layer in build("volumes").layers}
    assert {*EVERY, *FILTERS_3D, *in_volumes, "Pipeline"} - set(OWN) == set(
        kgs.layers.__all__
    ) - bases


@each_case
@pytest.mark.framework_kernels
def test_it_gives_the_cpus_result(framework, name, mode, channels):
    (result, _), expected = (
        second_call_on_gpu(name, mode, channels),
        second_call_on_cpu(name, channels),
    )
    assert {framework.gpu_of(tensor) for tensor in keras.tree.flatten(result)} == {0}
    assert framework.gpu_of(expected["images"]) is None
    bound = FILTER_BOUND if name in FILTERS + FILTERS_3D else WARP_BOUND
    keras.tree.map_structure(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound),
        *framework.to_numpy([result, expected]),
    )


@each_case
@pytest.mark.skipif(not driver.is_installed(), reason="only the stand-in has a log of copies")
def test_it_makes_no_copy_to_or_from_the_host(framework, name, mode, channels):
    result, log = second_call_on_gpu(name, mode, channels)
    assert {framework.gpu_of(tensor) for tensor in keras.tree.flatten(result)} == {0}
    assert [call for call in log if call.kind in driver.TRANSFERS] == []
