"""A source on the second GPU, and two replicas."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.distribution.cases import local_parts
from tests.gpu import regression, routines
from tests.gpu.routines import source_of, wrong_steps
from tests.kernels import c_kernels, portable_kernels

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("two_gpus")]


def joined_halves(source, scope):
    source.epoch = 0
    with scope():
        steps = [local_parts(value) for value in source]
    assert source.device == "cuda:0,cuda:1"
    assert {tuple(number for number, _ in parts) for parts in steps} == {(0, 1)}
    return np.concatenate([rows for parts in steps for _, rows in parts])


@pytest.mark.parametrize(
    "make_routine",
    [routines.pooled, routines.default_stream_then_cupy, routines.refills_a_host_array],
)
def test_a_source_on_the_second_gpu(model, make_routine):
    source = source_of(make_routine(model.kernel_rounds), device="cuda:1")
    with keras.device("gpu:1"):
        assert wrong_steps(model, source) == []
    assert model.gpu_of(source[0]) == 1


def test_the_global_batch_is_the_same_on_one_gpu_and_on_two(model, scope):
    table = np.arange(3, dtype=np.float32)

    def routine(batch):
        scratch = batch.empty(14)
        batch.launch(c_kernels.maths, scratch, 0.5, grid=1, block=1)
        return batch.normal((batch.size, 3)) + batch.resident(table) * scratch[0]

    source = source_of(routine, seed=5, isolated_stream=True)
    whole = np.concatenate(model.to_numpy(list(source)))
    assert np.isfinite(whole).all()
    np.testing.assert_array_equal(joined_halves(source, scope), whole)


def test_an_array_source_gives_each_gpu_its_rows(model, scope):
    data = np.arange(400, dtype=np.float32)
    source = kgs.ArraySource(data, batch_size=10, shuffle=True, seed=1)
    whole = np.concatenate(model.to_numpy(list(source)))
    np.testing.assert_array_equal(np.sort(whole), data)
    np.testing.assert_array_equal(joined_halves(source, scope), whole)


def test_a_replay_buffer_and_a_cache_give_each_gpu_the_rows_of_both(model, scope):
    def inner():
        return kgs.DeviceSource(
            lambda b: b.normal((b.size, 3)), batch_size=6, num_batches=5, seed=5
        )

    replay = kgs.ReplaySource(inner(), capacity=14, reuse=2, num_batches=9, verbose=False)
    for source in (replay, inner().cache(shuffle=True, verbose=False)):
        whole = np.concatenate(model.to_numpy(list(source)))
        assert len(np.unique(whole)) > 40
        np.testing.assert_array_equal(joined_halves(source, scope), whole)


@pytest.mark.parametrize(
    ("kind", "compiled"), [*((kind, False) for kind in regression.KINDS), ("device", True)]
)
def test_two_replicas_train_as_numpy_does(scope, kind, compiled):
    options = {"compiled": True} if compiled else {}
    source, weights = regression.source_of(kind, labels=True, **options), {1: 2.0}
    with regression.full_precision(), scope():
        model = regression.dense(labels=True, steps_per_execution=8 if compiled else 1)
        model.fit(source, epochs=regression.EPOCHS, class_weight=weights, verbose=0)
    assert source.device == "cuda:0,cuda:1"
    regression.assert_trained_as_by_numpy(model, regression.batches_of(kind, labels=True), weights)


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
    import cupy

    with cupy.cuda.Device(0):
        x = cupy.zeros(14, np.float32)
    with pytest.raises(ValueError, match=r"batch\.resident"):
        source_of(lambda batch: use_it(batch, x), device="cuda:1")[0]


def test_a_gpu_that_is_not_there_is_refused(framework):
    with pytest.raises(ValueError, match="cuda:99"):
        source_of(routines.pooled(1), device="cuda:99")
