"""The CUDA device's less common ways in, and its errors."""

import cupy
import ml_dtypes
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import DeviceName
from tests import processes
from tests.gpu import routines
from tests.gpu.keras_model import BACKEND
from tests.gpu.routines import source_of, wrong_steps
from tests.stand_in import driver

GPU = DeviceName("cuda")
OUT_OF_MEMORY, INSUFFICIENT_DRIVER = 2, 35


def test_bfloat16_is_uploaded_and_gathered():
    device, values = open_device(GPU), np.arange(6).astype(ml_dtypes.bfloat16).reshape(3, 2)
    with device.activate():
        kept, target = device.keep(values), device.keep(np.zeros_like(values))
        device.gather(target, kept, device.keep(np.array([2, 0, 1])))
        np.testing.assert_array_equal(device.to_host(target), values[[2, 0, 1]])


def test_work_on_the_second_gpu_leaves_the_first_one_current():
    cupy.cuda.runtime.setDevice(0)
    device = open_device(DeviceName("cuda", 1))
    with device.activate():
        assert device.keep(np.zeros(1)).device.id == 1
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_source_goes_on_after_its_routine_has_failed(model):
    failures = [2]

    def routine(batch):
        x = routines.pooled(1)(batch)
        if batch.step in failures:
            raise KeyError(failures.pop())
        return x

    source = source_of(routine, isolated_stream=True)
    with pytest.raises(KeyError):
        model.read_twice(source)
    source.epoch = 0
    assert wrong_steps(model, source) == []


def test_memory_that_cupy_only_caches_is_taken_back(framework):
    size = cupy.cuda.runtime.memGetInfo()[0] * 5 // 8
    cupy.empty(size, np.uint8)
    source = source_of(lambda batch: (batch.empty(size, "uint8"), batch.zeros(1))[1])
    assert framework.to_numpy(source[0]) == 0


def test_a_full_card_names_the_frameworks_settings(framework):
    source = kgs.DeviceSource(routines.pooled(1), batch_size=4, device="cuda")
    advice = pytest.raises(MemoryError, match="TF_FORCE_GPU_ALLOW_GROWTH")
    with driver.failing("cudaMalloc", OUT_OF_MEMORY), advice:
        source.at(0)


@pytest.mark.parametrize(
    ("status", "remedy"), [(INSUFFICIENT_DRIVER, "nvidia-smi"), (OUT_OF_MEMORY, "PREALLOCATE")]
)
def test_a_gpu_that_cannot_be_used_names_the_remedy(status, remedy):
    with driver.failing("cudaGetDeviceCount", status), pytest.raises(RuntimeError, match=remedy):
        open_device(GPU)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="is about TensorFlow's numbering")
def test_tensorflow_seeing_only_the_second_gpu_is_an_error_that_names_both(tmp_path):
    script = tmp_path / "second_only.py"
    script.write_text(
        "import tensorflow as tf, keras_gpu_sources as kgs, pytest\n"
        "tf.config.set_visible_devices(tf.config.list_physical_devices('GPU')[1], 'GPU')\n"
        "with pytest.raises(RuntimeError) as caught:\n"
        "    kgs.DeviceSource(lambda batch: batch.zeros(1), batch_size=1).at(0)\n"
        "print(caught.value)"
    )
    assert "GPU:0 is CUDA's cuda:1" in processes.run("-m", "tests.stand_in", script)


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX can be given the second GPU alone")
def test_a_source_on_the_second_gpu_makes_no_context_on_the_first():
    script = "tests.gpu.on_stand_in.second_gpu_alone"
    assert "contexts: [1]" in processes.run("-m", "tests.stand_in", "-m", script)
