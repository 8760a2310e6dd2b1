"""Tests for a real card. Most also run on the stand-in driver: see tests/stand_in/inside."""

import functools

import pytest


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
        pytest.skip(reason)


@pytest.fixture
def framework(gpu):
    import keras

    from keras_gpu_sources.handover.base import active_handover
    from tests.gpu.keras_model import KerasModel

    if active_handover().default_device().kind != "cuda":
        pytest.skip(f"this build of {keras.backend.backend()} does not use the GPU")
    return KerasModel(kernel_rounds=50_000, model_rounds=50)


@pytest.fixture
def model(framework):
    """The same as `framework` here. The stand-in repeats these cases in several orders."""
    return framework


@pytest.fixture
def keras_on_gpu(framework):
    """The same again. On the stand-in it joins real Keras to the played framework."""
    return framework
