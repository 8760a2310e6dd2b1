"""Takes out, in turn, what orders `batch.asarray` and `batch.astensor`, and sees wrong data."""

import cupy
import pytest

from keras_gpu_sources.devices.cuda import CudaDevice
from keras_gpu_sources.handover.base import active_handover
from tests.gpu import tensor_routines
from tests.gpu.keras_model import BACKEND
from tests.gpu.on_stand_in import mutation
from tests.gpu.on_stand_in.leftovers import free_old_sources
from tests.stand_in import driver


def no_wait_for_the_tensor(monkeypatch):
    other, original = cupy.cuda.Stream(non_blocking=True), CudaDevice._from_dlpack

    def from_dlpack(self, value):
        with other:
            return original(self, value)

    monkeypatch.setattr(CudaDevice, "_from_dlpack", from_dlpack)


def no_hold_on_the_tensor(monkeypatch):
    mutation.remove(monkeypatch, "devices.cuda:CudaDevice.copy:append")


def no_fence(monkeypatch):
    monkeypatch.setattr(type(active_handover()), "fence", lambda self, device: None)


# TensorFlow finishes its own work before it exports a tensor.
CHANGES = [
    (["jax"], no_wait_for_the_tensor, tensor_routines.still_being_written),
    (["jax", "tensorflow"], no_hold_on_the_tensor, tensor_routines.dropped_at_once),
    (["jax", "tensorflow"], no_fence, tensor_routines.read_after_the_routine),
]


@pytest.mark.parametrize(
    ("change", "wrong_steps"), [rest for names, *rest in CHANGES if BACKEND in names]
)
def test_without_it_the_data_are_wrong(framework, monkeypatch, change, wrong_steps):
    with driver.patience(50 if BACKEND == "jax" else 1):
        assert wrong_steps(framework) == []
        change(monkeypatch)
        free_old_sources()
        assert wrong_steps(framework) != []
