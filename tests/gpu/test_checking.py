"""`kgs.check` finds a wait for the whole GPU."""

import pytest
from numba import cuda

import keras_gpu_sources as kgs

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("framework")]


def waiting(wait, **options):
    def routine(batch):
        x = batch.uniform(batch.size)
        wait(batch)
        return x

    return kgs.DeviceSource(routine, batch_size=4, **options)


@pytest.mark.parametrize(
    ("wait", "device"),
    [
        (lambda batch: cuda.synchronize(), "cuda"),
        (lambda batch: batch.xp.cuda.Device().synchronize(), "cuda"),
        (lambda batch: cuda.synchronize(), "cpu"),
    ],
    ids=["Numba's", "CuPy's", "from the CPU"],
)
def test_a_wait_for_the_device_is_a_fault(wait, device):
    with pytest.raises(kgs.CheckError, match=r"whole GPU.*batch\.stream\.synchronize"):
        kgs.check(waiting(wait, device=device))


def test_a_wait_for_the_routines_stream_is_none():
    assert kgs.check(waiting(lambda batch: batch.stream.synchronize())).device == "cuda:0"
