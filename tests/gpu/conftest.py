"""Tests for a real card or the stand-in driver. Those in on_stand_in/ need the stand-in."""

import functools
import os

import pytest

from tests.stand_in import driver

ON_STAND_IN = driver.is_installed()
collect_ignore = ["test_keras_model.py"] if ON_STAND_IN else ["on_stand_in"]


def _lacking(reason):
    """Where a GPU is expected a skip would hide that a framework has fallen back to the CPU."""
    is_expected = ON_STAND_IN or os.environ.get("KGS_EXPECT_GPU")
    (pytest.fail if is_expected else pytest.skip)(reason)


@functools.cache
def _reason_to_skip():
    try:
        import cupy
        import numba_cuda  # noqa: F401

        if not cupy.cuda.runtime.getDeviceCount():
            return "CUDA sees no GPU"
    except ImportError as error:
        return f"needs a GPU and the cu12 or cu13 extra ({error})"
    except RuntimeError as error:
        return f"CUDA sees no GPU ({error})"
    return None


@pytest.fixture
def gpu():
    if reason := _reason_to_skip():
        _lacking(reason)


@pytest.fixture
def two_gpus(gpu):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")


@pytest.fixture
def framework(gpu):
    """The active backend, seen to compute on the first GPU."""
    import keras

    from tests.gpu.keras_model import KerasModel

    # On the stand-in work is late without being long.
    model = KerasModel(1, 0) if ON_STAND_IN else KerasModel(kernel_rounds=50_000, model_rounds=50)
    if model.gpu_of(keras.ops.convert_to_tensor([1.0]) + 1) != 0:
        _lacking(f"this build of {model.name} does not use the GPU")
    return model


@pytest.fixture
def scope(framework, two_gpus):
    """Gives a context in which the first two GPUs are replicas."""
    import keras

    if framework.name == "torch":
        pytest.skip("torch has a process for each replica")
    if framework.name == "jax":
        return keras.distribution.DataParallel(devices=keras.distribution.list_devices()[:2]).scope
    return _mirrored().scope


@functools.cache  # a second strategy would number its collectives as the first has
def _mirrored():
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"])


@pytest.fixture(
    params=[None, 1, 2, 3] if ON_STAND_IN else [None],
    ids=lambda seed: f"order {seed}" if seed else "late" if ON_STAND_IN else "card",
)
def model(request, framework):
    """`framework`, and on the stand-in each of several orders of work."""
    if ON_STAND_IN:
        driver.set_order(request.param)
    return framework


@pytest.fixture(autouse=ON_STAND_IN)
def faultless_driver():
    """Starts each test with idle streams that run late, and fails it on any fault."""
    import cupy

    from tests.gpu.on_stand_in.leftovers import finish_all_work, free_old_sources

    cupy.cuda.runtime.setDevice(0)  # a framework leaves current whichever it used last
    driver.set_order(None)
    driver.set_capture_length(0)
    free_old_sources()
    driver.take_log()
    yield
    try:
        finish_all_work()
    finally:
        assert driver.take_faults() == []
