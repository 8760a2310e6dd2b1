"""The members of a routine's argument."""

import weakref

import keras
import numpy as np
import pytest
from numba import cuda
from numba.cuda.random import xoroshiro128p_uniform_float32
from scipy import stats

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.base import DeviceName
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.handover.base import Placement, Replica
from keras_gpu_sources.sources.source import reader_of
from tests.sources.helpers import host, on_cpu

pytestmark = pytest.mark.once


@cuda.jit
def draw_from_states(out, states):
    i = cuda.grid(1)
    if i < states.shape[0]:
        out[i // out.shape[1], i % out.shape[1]] = xoroshiro128p_uniform_float32(states, i)


@cuda.jit
def write_launch_shape(out):
    scratch = cuda.shared.array(0, np.float32)
    out[0], out[1], out[2], out[3] = cuda.gridDim.x, cuda.gridDim.y, cuda.blockDim.x, scratch.size


def draws(batch):
    from_states = batch.empty((batch.size, 2))
    batch.launch(draw_from_states, from_states, batch.rng_states(2), grid=batch.size, block=2)
    shape = (batch.size, 2)
    return [batch.uniform(shape), batch.uniform(shape), batch.normal(shape), from_states]


def test_where_a_batch_stands():
    seen = []

    def routine(batch):
        seen.append((batch.size, batch.offset, batch.step, batch.epoch, batch.xp, batch.stream))
        return batch.zeros(1)

    on_cpu(routine, num_batches=3).at(7)
    on_cpu(routine).at(7)
    assert seen == [(4, 0, 7, 2, np, None), (4, 0, 7, None, np, None)]


def test_zeros_clears_a_reused_buffer():
    def routine(batch):
        x = batch.zeros((batch.size, 2), "int16")
        x += 1
        return x

    assert {int(host(x).max()) for x in on_cpu(routine, num_batches=50)} == {1}


def test_random_arrays_have_their_distributions_and_are_independent():
    source = kgs.DeviceSource(draws, batch_size=2000, seed=1)
    columns = np.concatenate(host(source.at(0)) + host(source.at(1)), axis=1).T
    for number, column in enumerate(columns):
        law = "norm" if number % 8 in (4, 5) else "uniform"
        assert stats.kstest(column, law).pvalue > 1e-4
    off_diagonal = np.corrcoef(columns) - np.eye(len(columns))
    assert np.abs(off_diagonal).max() < 4.5 / np.sqrt(2000)


def test_a_batch_is_a_function_of_seed_and_step():
    def made(seed, step):
        return np.stack(host(kgs.DeviceSource(draws, batch_size=4, seed=seed).at(step)))

    np.testing.assert_array_equal(made(5, 3), made(5, 3))
    assert not np.isin(made(5, 3), [made(5, 4), made(6, 3), made(3, 5)]).any()


def test_each_replica_draws_its_own_rows_of_the_whole_batch():
    source = on_cpu(draws, 6, seed=5)
    placements = [Placement((Replica(DeviceName("cpu"), share),), shares=2) for share in (0, 1)]
    halves = [host(*reader_of(source).read(range(3, 4), ReadOptions(p, 0))) for p in placements]
    np.testing.assert_array_equal(np.concatenate(halves, axis=1), host(source.at(3)))


def test_plain_seeds_differ_by_seed_and_step():
    seeds = []

    def routine(batch):
        seeds.append(batch.seed)
        return batch.xp.random.default_rng(batch.seed).random(2, dtype="float32")

    for seed in (0, 1, 0):
        list(on_cpu(routine, num_batches=4, seed=seed))
    assert all(type(seed) is int and 0 <= seed < 2**64 for seed in seeds)
    assert len(set(seeds)) == 8
    assert seeds[:4] == seeds[8:]


def test_keras_controls_the_seed_that_is_drawn():
    def two_seeds():
        keras.utils.set_random_seed(3)
        return [kgs.DeviceSource(draws, batch_size=1).seed for _ in range(2)]

    first = two_seeds()
    assert first == two_seeds()
    assert first[0] != first[1]


def test_launch_passes_its_shape_on():
    def routine(batch):
        out = batch.empty(4)
        batch.launch(write_launch_shape, out, grid=(3, 2), block=5, shared_memory=28)
        return out

    assert host(kgs.DeviceSource(routine, batch_size=1).at(0)).tolist() == [3, 2, 5, 7]


def test_a_resident_array_is_uploaded_once_and_frozen():
    table, copies = np.float32([1, 2, 3]), []

    def routine(batch):
        copies.append(batch.resident(table))
        return copies[-1]

    batches = host(list(kgs.DeviceSource(routine, batch_size=3, num_batches=5)))
    assert all(copy is copies[0] for copy in copies)
    np.testing.assert_array_equal(batches, [table] * 5)
    with pytest.raises(ValueError, match="read-only"):
        table[0] = 0


def test_a_new_resident_array_at_each_step_gets_one_warning():
    source = on_cpu(lambda batch: batch.resident(np.float32([batch.step])), num_batches=9)
    with pytest.warns(UserWarning, match="new array at every step") as caught:
        assert [host(x)[0] for x in source] == list(range(9))
    assert sum("every step" in str(warning.message) for warning in caught) == 1


def test_the_copies_of_arrays_that_are_gone_are_dropped():
    series, copies = np.arange(1000, dtype="float32"), []

    def routine(batch):
        rows = batch.resident(series[:500])
        copies.append(weakref.ref(rows))
        return rows[: batch.size]

    source = on_cpu(routine, num_batches=300)
    with pytest.warns(UserWarning, match="gets a new array"):
        assert len(list(source)) == 300
    assert sum(copy() is not None for copy in copies) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_constants_that_are_first_needed_late_get_none():
    tables = [np.float32([stage]) for stage in range(5)]
    source = on_cpu(lambda batch: batch.resident(tables[batch.step // 4]), num_batches=20)
    assert [host(x)[0] for x in source] == [step // 4 for step in range(20)]


def test_a_batch_is_of_no_use_after_its_call():
    kept = []
    on_cpu(lambda batch: kept.append(batch) or batch.zeros(1)).at(2)
    with pytest.raises(RuntimeError, match="step 2 was used after its routine returned"):
        kept[0].empty(1)


@pytest.mark.parametrize(
    ("routine", "error", "message"),
    [
        (lambda b: b.empty((4, 2.5)), TypeError, r"`shape` must be an integer.*2\.5"),
        (lambda b: b.empty((4, -1)), ValueError, "no negative length"),
        (lambda b: b.empty(4, 16), TypeError, "`dtype` must be.*dtype=16"),
        (lambda b: b.zeros(4, object), TypeError, "`dtype` must be"),
        (lambda b: b.normal((5, 2)), ValueError, r"must be `batch.size`, which is 4"),
        (lambda b: b.uniform(()), ValueError, r"must be `batch.size`"),
        (lambda b: b.rng_states(0), ValueError, "`per_row` must be at least 1"),
        (lambda b: b.resident([1, 2]), TypeError, "NumPy array"),
    ],
)
def test_bad_arguments(routine, error, message):
    with pytest.raises(error, match=message):
        on_cpu(routine).at(0)
