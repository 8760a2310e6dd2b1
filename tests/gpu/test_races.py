"""The model sees each step's own data, however the routine and the model are timed."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import routines
from tests.gpu.routines import COLUMNS, ROWS, STEPS, source_of, wrong_steps

pytestmark = pytest.mark.gpu

STAMPED_ROWS = np.repeat(np.arange(1, STEPS + 1, dtype=np.float32), ROWS * COLUMNS).reshape(
    -1, COLUMNS
)


@pytest.mark.parametrize("make_routine", routines.ALL)
def test_a_slow_kernel(model, make_routine):
    assert wrong_steps(model, source_of(make_routine(model.kernel_rounds))) == []


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_slow_kernel_on_an_isolated_stream(model, prefetch):
    routine = routines.pooled(model.kernel_rounds)
    assert wrong_steps(model, source_of(routine, isolated_stream=True, prefetch=prefetch)) == []


@pytest.mark.parametrize(
    "steps_per_execution",
    [None, *(pytest.param(n, marks=pytest.mark.framework_kernels) for n in (1, 4, 32))],
)
def test_a_slow_model_reads_the_same_first_and_last(model, steps_per_execution):
    source = source_of(routines.pooled(0), isolated_stream=True, prefetch=1, num_batches=96)
    assert wrong_steps(model, source, slow=True, steps_per_execution=steps_per_execution) == []


def test_a_batch_that_the_user_keeps_never_changes(model):
    batches = iter(source_of(routines.pooled(0), isolated_stream=True))
    kept = next(batches)
    for step, batch in enumerate(batches, start=1):
        assert (model.to_numpy(batch) == step + 1).all()
    assert (model.to_numpy(kept) == 1).all()


def test_a_whole_pass_can_be_held_at_once(model):
    batches = list(source_of(routines.pooled(model.kernel_rounds)))
    np.testing.assert_array_equal(np.concatenate(list(map(model.to_numpy, batches))), STAMPED_ROWS)


def test_a_batch_outlives_its_source(model):
    def first_batch(value):
        host = np.full(routines.SHAPE, value, np.float32)
        return source_of(lambda batch: host, isolated_stream=True)[0]

    batches = [first_batch(value) for value in range(4)]
    assert [np.unique(model.to_numpy(x)).tolist() for x in batches] == [[0], [1], [2], [3]]


def test_a_sample_source_uploads_each_step(model):
    def sample(item, rng):
        return STAMPED_ROWS[item]

    items = range(len(STAMPED_ROWS))
    source = kgs.SampleSource(sample, items, batch_size=ROWS, workers=2, device="cuda")
    assert wrong_steps(model, source, slow=True) == []


@pytest.mark.parametrize("library", ["keras", "cupy"])
def test_a_sample_may_be_on_the_gpu(framework, library):
    import cupy

    upload = keras.ops.convert_to_tensor if library == "keras" else cupy.asarray

    def sample(item, rng):
        return upload(STAMPED_ROWS[item])

    source = kgs.SampleSource(sample, range(3 * ROWS), batch_size=ROWS, workers=2)
    assert wrong_steps(framework, source) == []


@pytest.mark.framework_kernels
def test_a_routine_may_return_the_frameworks_own_tensor(model):
    def routine(batch):
        return keras.ops.ones(routines.SHAPE) * (batch.step + 1.0)

    assert wrong_steps(model, source_of(routine)) == []


def test_an_array_source_gathers_what_it_does_on_the_cpu(model):
    data = np.arange(200 * COLUMNS, dtype=np.float32).reshape(-1, COLUMNS)
    source = kgs.ArraySource(data, batch_size=10, shuffle=True, seed=3, device="cuda")
    on_cpu = kgs.ArraySource(data, batch_size=10, shuffle=True, seed=3, device="cpu")
    for epoch in range(3):
        source.epoch = on_cpu.epoch = epoch
        expected = np.concatenate(model.to_numpy(list(on_cpu)))
        for read in model.read_twice(source, slow=True):
            np.testing.assert_array_equal(read, expected)


def test_an_array_source_waits_for_data_that_is_still_being_written(model):
    assert wrong_steps(model, routines.array_source_being_written(model.kernel_rounds)) == []
