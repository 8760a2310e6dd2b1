"""The CUDA device's less common ways in, and its errors."""

import cupy
import ml_dtypes
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.devices import open_device
from keras_gpu_sources.devices.base import DeviceName
from tests.gpu import routines
from tests.gpu.routines import source_of, wrong_steps
from tests.stand_in.driver import CAPACITY, OUT_OF_MEMORY

GPU = DeviceName("cuda")
INSUFFICIENT_DRIVER = 35


def test_a_tensorflow_tensor_is_taken_without_naming_a_stream(framework):
    class EagerTensor:
        __module__ = "tensorflow.python.framework.ops"

        def __init__(self, array):
            self._array = array
            self.__dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
            if stream is not None:
                raise RuntimeError("tf.Tensor does not support DLPack export with a stream")
            return self._array.__dlpack__(stream=-1)

    source = source_of(lambda batch: EagerTensor(routines.pooled(1)(batch)))
    assert wrong_steps(framework, source) == []


def test_bfloat16_is_uploaded_and_gathered():
    device, values = open_device(GPU), np.arange(6).astype(ml_dtypes.bfloat16).reshape(3, 2)
    with device.activate():
        kept, target = device.keep(values), device.keep(np.zeros_like(values))
        device.gather(target, kept, device.keep(np.array([2, 0, 1])))
        np.testing.assert_array_equal(device.to_host(target), values[[2, 0, 1]])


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
    assert wrong_steps(model, source) == []


def test_memory_that_cupy_only_caches_is_taken_back(framework):
    size = CAPACITY * 5 // 8
    cupy.empty(size, np.uint8)
    source = source_of(lambda batch: (batch.empty(size, "uint8"), batch.zeros(1))[1])
    assert framework.to_numpy(source[0]) == 0


def test_a_full_card_names_the_frameworks_settings(framework, driver, monkeypatch):
    source = kgs.DeviceSource(routines.pooled(1), batch_size=4, device="cuda")
    monkeypatch.setattr(driver, "cudaMalloc", lambda out, size: OUT_OF_MEMORY)
    with pytest.raises(MemoryError, match="TF_FORCE_GPU_ALLOW_GROWTH"):
        source.at(0)


@pytest.mark.parametrize(
    ("status", "remedy"), [(INSUFFICIENT_DRIVER, "nvidia-smi"), (OUT_OF_MEMORY, "PREALLOCATE")]
)
def test_a_gpu_that_cannot_be_used_names_the_remedy(driver, monkeypatch, status, remedy):
    monkeypatch.setattr(driver, "cudaGetDeviceCount", lambda out: status)
    with pytest.raises(RuntimeError, match=remedy):
        open_device(GPU)
