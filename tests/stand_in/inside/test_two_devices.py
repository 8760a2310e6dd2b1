import cupy
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.handover.base import Placement, Replica
from tests.gpu import routines
from tests.gpu.routines import source_of, wrong_steps
from tests.kernels import c_kernels, portable_kernels

BOTH = Placement(tuple(Replica(DeviceName("cuda", n), share=n) for n in (0, 1)), 2, combine=list)


@pytest.mark.parametrize(
    "make_routine",
    [routines.pooled, routines.default_stream_then_cupy, routines.refills_a_host_array],
)
def test_a_source_on_the_second_gpu(model, make_routine):
    source = source_of(make_routine(1), device="cuda:1")
    assert wrong_steps(model, source) == []
    assert source[0].number == 1
    assert cupy.cuda.runtime.getDevice() == 0


def test_the_global_batch_is_the_same_on_one_gpu_and_on_two(model):
    table = np.arange(3, dtype=np.float32)

    def routine(batch):
        scratch = batch.empty(14)
        batch.launch(c_kernels.maths, scratch, 0.5, grid=1, block=1)
        return batch.normal((batch.size, 3)) + batch.resident(table) * scratch[0]

    source = source_of(routine, seed=5, isolated_stream=True)
    whole, _ = model.read_twice(source)
    model.placement = BOTH
    halves = []
    for parts in source:
        assert [part.number for part in parts] == [0, 1]
        halves += map(model.queue_read, parts)
    model.synchronize()
    np.testing.assert_array_equal(np.concatenate(halves), whole)
    assert np.isfinite(whole).all()


def test_an_array_source_gives_each_gpu_its_rows(model):
    data = np.arange(400, dtype=np.float32)
    source = kgs.ArraySource(data, batch_size=10, shuffle=True, seed=1, device="cuda")
    whole, _ = model.read_twice(source)
    model.placement = BOTH
    halves = [model.queue_read(part) for parts in source for part in parts]
    model.synchronize()
    np.testing.assert_array_equal(np.concatenate(halves), whole)
    np.testing.assert_array_equal(np.sort(whole), data)


@pytest.mark.parametrize(
    "use_it",
    [
        lambda batch, x: x,
        lambda batch, x: batch.launch(portable_kernels.reverse, x),
        lambda batch, x: batch.launch(c_kernels.maths, x, 0.5),
    ],
    ids=["returned", "numba kernel", "c kernel"],
)
def test_an_array_on_the_other_gpu_is_refused(framework, use_it):
    x = cupy.zeros(14, np.float32)
    with pytest.raises(ValueError, match=r"batch\.resident"):
        source_of(lambda batch: use_it(batch, x), device="cuda:1")[0]


def test_a_third_gpu_is_refused(framework):
    with pytest.raises(ValueError, match="cuda:2"):
        source_of(routines.pooled(1), device="cuda:2")


def test_tensorflow_seeing_only_the_second_gpu_is_an_error_that_names_both(use):
    config = use("tensorflow").module.tf.config
    del config.get_visible_devices("GPU")[0]
    with pytest.raises(RuntimeError, match="GPU:0 is CUDA's cuda:1"):
        source_of(routines.pooled(1), device="cuda:1")
