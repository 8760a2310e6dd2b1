"""Takes each wait and fence out of the product in turn, and sees wrong data."""

import cupy
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.__main__ import main
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.sources.source import reader_of
from tests.gpu import routines
from tests.gpu.keras_model import BACKEND
from tests.gpu.on_stand_in import mutation
from tests.gpu.on_stand_in.leftovers import free_old_sources
from tests.gpu.routines import source_of, wrong_steps
from tests.stand_in import driver


def isolated():
    return source_of(routines.pooled(1), isolated_stream=True, prefetch=0)


def own_stream():
    routine = routines.refills_a_numba_array_on_its_own_stream(1)
    return source_of(routine, isolated_stream=True, prefetch=0)


def uploaded():
    return source_of(routines.refills_a_host_array(1), isolated_stream=True, prefetch=0)


def made_on_another_stream():
    """CuPy's pool gives a dropped array's memory straight back to the stream that it came from."""
    other = cupy.cuda.Stream(non_blocking=True)

    def routine(batch):
        with other:
            x = cupy.full(routines.SHAPE, batch.step + 1, np.float32)
        other.synchronize()
        return x

    return source_of(routine, isolated_stream=True, prefetch=0)


def being_written():
    return routines.array_source_being_written(1)


def replayed():
    return routines.replayed(1, prefetch=0)


# Each with the frameworks that depend on it, and a source that shows it.
WAITS = {
    "devices.cuda:_EventReady.wait:synchronize": (["tensorflow"], isolated),
    "devices.cuda:_EventReady.ordered:wait_event": (["jax", "torch"], isolated),
    "devices.cuda:CudaDevice.finish:streamWaitEvent": (["jax"], own_stream),
    "devices.cuda:CudaDevice._from_interface:wait_event": (["tensorflow", "jax"], own_stream),
    "devices.cuda:CudaDevice.continue_after:wait_event": (["tensorflow", "jax", "torch"], replayed),
    "devices.cuda:CudaDevice.keep:wait_event": (["tensorflow", "jax", "torch"], being_written),
    "devices.pool:Pool._reclaim:fence": (["tensorflow", "jax", "torch"], isolated),
    "devices.pool:Pool._reclaim:earlier_wait": (["jax", "torch"], isolated),
    "handover.tensorflow:TensorFlowHandover.import_arrays:wait": (["tensorflow"], isolated),
    "handover.tensorflow:_sync:SyncDevice": (["tensorflow"], isolated),
    "handover.jax:JaxHandover.import_arrays:ordered": (["jax"], isolated),
    "handover.jax:_mark:block_until_ready": (["jax"], isolated),
    "handover.torch:TorchHandover.import_arrays:ordered": (["torch"], isolated),
    "handover.torch:_mark:synchronize": (["torch"], isolated),
}
# Holding what a queued copy reads is a wait too: its owner has to wait to reuse it.
HOLDS = {
    "devices.cuda:CudaDevice.write:append": (["jax", "torch"], uploaded),
    "devices.cuda:CudaDevice.copy:append": (["jax", "torch"], made_on_another_stream),
}


def goes_wrong(framework, source):
    """Lets no check of the first step refuse the source, which would hide what the model sees."""
    reader_of(source).runtime.done.add(("written", DeviceName("cuda")))
    return wrong_steps(framework, source) != []


def test_every_wait_in_the_product_is_listed():
    assert sorted(mutation.waits_in_product()) == sorted(WAITS)


@pytest.fixture(autouse=True)
def patient_driver():
    """JAX learns of finished work by callbacks, which must not run each step as it is queued."""
    with driver.patience(50 if BACKEND == "jax" else 1):
        yield


@pytest.mark.parametrize(
    ("site", "make_source"),
    [(site, make) for site, (names, make) in (WAITS | HOLDS).items() if BACKEND in names],
)
def test_without_it_the_model_sees_wrong_data(framework, monkeypatch, site, make_source):
    assert wrong_steps(framework, make_source()) == []
    mutation.remove(monkeypatch, site)
    free_old_sources()
    assert goes_wrong(framework, make_source())


def test_a_source_has_to_wait_until_another_has_copied_its_batch(framework, monkeypatch):
    def wrong():
        free_old_sources()
        inner = source_of(routines.pooled(1), isolated_stream=True, prefetch=0)
        device = reader_of(inner).runtime.device(DeviceName("cuda"))
        if is_removed:
            monkeypatch.setattr(device, "continue_after", lambda ready: None)
        source = kgs.MixedSource([inner], num_batches=4)
        batches = [reader_of(source).make(step)[0] for step in range(4)]
        device.stream.synchronize()  # so the inner source runs as far ahead as it may
        return [
            n
            for n, part in enumerate(batches)
            if part.device.to_host(part.arrays[0]).min() != n + 1
        ]

    is_removed = False
    assert wrong() == []
    is_removed = True
    assert wrong() != []


@pytest.mark.framework_kernels
@pytest.mark.parametrize("site", [site for site in WAITS if site.startswith(f"handover.{BACKEND}")])
def test_without_the_wait_or_the_fence_the_self_test_fails(framework, monkeypatch, capsys, site):
    mutation.remove(monkeypatch, site)
    assert main([]) == 1
    assert "WRONG DATA" in capsys.readouterr().out


@pytest.mark.parametrize(
    "make_routine",
    [routines.default_stream_then_cupy, routines.refills_a_numba_array_on_the_default_stream],
)
def test_the_routines_stream_has_to_take_turns_with_the_default_one(framework, make_routine):
    assert wrong_steps(framework, source_of(make_routine(1))) == []
    free_old_sources()
    assert goes_wrong(framework, source_of(make_routine(1), isolated_stream=True))
