"""`ReplaySource`: which rows a step draws from, how evenly, and what it costs the inner source."""

import collections
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import keras_gpu_sources as kgs
from tests.sources.helpers import (
    assert_trained_on,
    eventually,
    host,
    linear,
    no_prefetch_thread,
    on_cpu,
    only_on,
    regression,
    stamp,
)


def numbered(batch_size, log=None, **options):
    """Each row holds its number, counted over all steps."""

    def routine(batch):
        if log is not None:
            log.append(batch.step)
        rows = np.arange(batch.size, dtype="int32") + batch.step * batch_size
        return {
            "number": rows,
            "pair": (np.stack([rows, -rows], 1).astype("float32"), rows % 2 > 0),
        }

    return on_cpu(routine, batch_size, **options)


def replay(source, **options):
    return kgs.ReplaySource(source, **{"device": "cpu", "verbose": False, **options})


def numbers_at(source, step):
    x = host(source.at(step))
    assert x["pair"][0].tolist() == [[n, -n] for n in x["number"]]  # rows stay whole
    assert x["pair"][1].tolist() == [n % 2 > 0 for n in x["number"]]
    return x["number"]


@pytest.mark.once
@settings(max_examples=40)
@given(
    st.integers(1, 9),
    st.integers(1, 12),
    st.integers(0, 20),
    st.sampled_from([1, 2, 3, 8]),
    st.lists(st.integers(0, 30), min_size=2, max_size=8),
)
def test_a_step_draws_from_its_window_whatever_came_before(inner, size, spare, reuse, steps):
    options = {"capacity": size + spare, "reuse": reuse, "batch_size": size, "seed": 1}
    source = replay(numbered(inner), **options)
    for step in steps:
        numbers, first = numbers_at(source, step), step * size // reuse
        assert first <= numbers.min() <= numbers.max() < first + size + spare
        assert numbers.tolist() == numbers_at(replay(numbered(inner), **options), step).tolist()


@pytest.mark.once
def test_rows_are_drawn_evenly_and_as_often_as_asked():
    source = replay(numbered(7), capacity=50, reuse=2.5, batch_size=20, seed=0)
    drawn = np.stack([numbers_at(source, step) for step in range(500)])
    ages = drawn - 8 * np.arange(500)[:, None]
    assert stats.chisquare(np.bincount(ages.ravel(), minlength=50)).pvalue > 1e-3
    assert abs(stats.pearsonr(ages[:-1].ravel(), ages[1:].ravel()).statistic) < 0.04
    uses = np.bincount(drawn.ravel())[50:4000]  # of those that went through the whole window
    assert uses.mean() == pytest.approx(2.5, abs=0.01)


@pytest.mark.once
def test_the_seed_is_the_sources_unless_it_is_given():
    def first(inner_seed, **options):
        source = replay(numbered(8, seed=inner_seed), capacity=999, reuse=1, **options)
        return numbers_at(source, 0).tolist()

    assert first(1) == first(1) == first(2, seed=1) != first(2)


@pytest.mark.once
def test_a_short_last_batch_leaves_no_gap():
    data = kgs.ArraySource(np.arange(10, dtype="int32"), batch_size=4, shuffle=False)
    source = replay(data, capacity=1, reuse=1, batch_size=1)
    steps = [*range(23), 10**12 + 9, 8]
    assert [host(source.at(step))[0] for step in steps] == [step % 10 for step in steps]
    assert data.epoch == 0


@pytest.mark.parametrize("options", [{"num_batches": 6}, {}], ids=["passes", "endless"])
def test_training_makes_each_step_of_the_source_once(options):
    log = []

    def routine(batch):
        log.append(batch.step)
        return regression(batch)

    def source(routine, inner_batches=None):
        inner = on_cpu(routine, 8, num_batches=inner_batches, seed=1)
        return replay(inner, capacity=24, reuse=3, **options)

    model = linear()
    model.fit(source(routine, 2), steps_per_epoch=6, epochs=3, verbose=0)
    needed = (17 * 8 // 3 + 24 + 7) // 8
    assert log == list(range(len(log)))
    assert needed <= len(log) <= needed + 3  # those that are prefetched
    assert_trained_on(model, host(list(map(source(regression).at, range(18)))))


@pytest.mark.once
def test_a_step_back_makes_only_what_is_missing():
    log = []
    source = replay(numbered(4, log, prefetch=0), capacity=40, reuse=1)
    for step in (5, 6, 4):
        source.at(step)
    assert log == [*range(5, 16), 4, 5]


@pytest.mark.once
def test_the_source_is_read_ahead_on_a_thread_of_its_own():
    log = []
    source = replay(numbered(4, log), capacity=8, reuse=8)
    batches = iter(source)
    next(batches)
    assert eventually(lambda: log[:4] == [0, 1, 2, 3])


@pytest.mark.once
def test_a_source_with_no_prefetch_stays_on_the_callers_thread():
    threads = set()

    def routine(batch):
        threads.add(threading.current_thread())
        return stamp(batch)

    list(replay(on_cpu(routine, prefetch=0), capacity=8, reuse=2, num_batches=5))
    assert threads == {threading.current_thread()}


@pytest.mark.once
def test_two_readers_at_different_steps_do_not_disturb_each_other():
    source = replay(numbered(4), capacity=12, reuse=2, num_batches=8, seed=0)
    expected = [numbers_at(source, step).tolist() for step in range(8)]
    for step, batch in enumerate(source):
        assert numbers_at(source, 50).min() >= 100
        assert host(batch)["number"].tolist() == expected[step]


@pytest.mark.once
@only_on("tensorflow", "torch")  # JAX holds more small batches of any source
def test_memory_is_the_capacity_and_a_few_batches():
    def wide(batch):
        return batch.zeros((batch.size, 2**14))

    rows, batch_bytes = 4, 4 * 2**16
    list(replay(on_cpu(wide, rows), capacity=rows, reuse=1, num_batches=2))  # which compiles
    tracemalloc.start()
    try:
        source = replay(on_cpu(wide, rows), capacity=200 * rows, reuse=2, num_batches=500)
        collections.deque(source, maxlen=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 200 < peak / batch_bytes < 200 + 16


@pytest.mark.once
def test_filling_shows_progress_and_training_does_not(capsys):
    source = replay(numbered(4), capacity=40, reuse=2, num_batches=30, verbose=True)
    list(source)
    shown = capsys.readouterr().out
    assert shown.count("Filling the replay buffer of 40 rows") == 1
    assert "10/10" in shown
    replay(numbered(4), capacity=40, reuse=2).at(0)
    assert capsys.readouterr().out == ""


@pytest.mark.once
def test_an_error_of_the_source_leaves_a_buffer_that_works():
    broken = {3}

    def routine(batch):
        if batch.step in broken:
            raise OSError("no licence")
        return np.arange(4, dtype="int32") + 4 * batch.step

    source = replay(on_cpu(routine), capacity=20, reuse=1, seed=0)
    with pytest.raises(OSError, match="no licence") as caught:
        source.at(0)
    assert "`source`, inside another" in " ".join(caught.value.__notes__)
    broken.clear()
    fresh = replay(on_cpu(routine), capacity=20, reuse=1, seed=0)
    assert host(source.at(0)).tolist() == host(fresh.at(0)).tolist()


@pytest.mark.once
def test_ctrl_c_ends_the_filling():
    log, main = [], threading.main_thread()

    def routine(batch):
        log.append(batch.step)
        if batch.step == 5:
            signal.pthread_kill(main.ident, signal.SIGINT)
        time.sleep(0.002)
        return stamp(batch)

    source = replay(on_cpu(routine), capacity=10**6, reuse=1)
    with pytest.raises(KeyboardInterrupt):
        next(iter(source))
    assert eventually(no_prefetch_thread)
    assert len(log) < 1000


@pytest.mark.once
class TestRefusals:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"capacity": 3}, "`capacity` must be at least the 4 rows of a batch"),
            ({"capacity": 8.5}, "`capacity`"),
            ({"reuse": 0.5}, "`reuse` must be"),
            ({"reuse": float("inf")}, "`reuse` must be"),
        ],
    )
    def test_arguments(self, options, message):
        with pytest.raises((TypeError, ValueError), match=message):
            replay(on_cpu(stamp), **{"capacity": 8, "reuse": 2, **options})

    def test_a_routine_is_no_source(self):
        with pytest.raises(TypeError, match=r"`source` must be a source.*DeviceSource"):
            replay(stamp, capacity=8, reuse=2)

    def test_a_capacity_that_does_not_fit_is_refused_at_the_first_step(self):
        log = []
        with pytest.raises(
            MemoryError, match=r"capacity=1099511627776 does not fit.*13 bytes a row"
        ):
            replay(numbered(4, log, prefetch=0), capacity=2**40, reuse=2).at(0)
        assert log == [0]

    @pytest.mark.parametrize(
        ("routine", "message"),
        [
            (lambda b: b.zeros((b.size, b.step + 1)), r"shape of `x`.*None, 1\).*None, 2\).*pad"),
            (lambda b: b.zeros(b.size - 1), "has 3 rows, and not the 4.*drop_nonfinite"),
            (lambda b: {"a": b.zeros(b.size), "b": b.zeros(())}, r"`x\['b'\]` has the shape \(\)"),
        ],
    )
    def test_batches_that_are_not_rows_of_one_array(self, routine, message):
        with pytest.raises(ValueError, match=message):
            replay(on_cpu(routine), capacity=8, reuse=2).at(0)

    def test_a_source_whose_batch_size_has_changed(self):
        inner = on_cpu(stamp)
        source = replay(inner, capacity=8, reuse=2)
        inner.batch_size = 5
        with pytest.raises(ValueError, match="has changed from 4 to 5"):
            source.at(0)

    def test_hooks_that_would_not_fire(self):
        inner = type("Hooked", (kgs.DeviceSource,), {"on_epoch_end": lambda self: None})
        with pytest.raises(ValueError, match="fires only for the source that `fit` is given"):
            replay(inner(stamp, batch_size=4), capacity=8, reuse=2)

    def test_check_looks_into_the_source(self):
        source = replay(on_cpu(lambda batch: batch.empty(batch.size)), capacity=8, reuse=2)
        with pytest.raises(kgs.CheckError, match="never written"):
            kgs.check(source)
