"""A pass's first steps are made during validation, unless that could change one of them."""

import dataclasses
import functools
import itertools
import sys
import threading
import time
import types

import keras
import numba
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.feed.reach import Reach
from tests.sources.helpers import (
    eventually,
    no_prefetch_thread,
    on_cpu,
    recorder,
    stamp,
    trained_steps,
)

pytestmark = pytest.mark.once

SCALE = 1


@pytest.fixture(scope="module")
def shared_model():
    return recorder()


@pytest.fixture
def model(shared_model):
    trained_steps(shared_model)
    return shared_model


def filled(batch, value):
    return (np.full((batch.size, 1), value, "float32"),) * 2


def logging_to(log):
    def routine(batch):
        log.append(batch.step)
        return stamp(batch)

    return routine


def after_each_epoch(function):
    return [keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: function(epoch))]


@pytest.mark.parametrize(
    "make",
    [
        lambda log: on_cpu(logging_to(log), num_batches=4),
        lambda log: kgs.MixedSource([on_cpu(logging_to(log))], num_batches=4),
        lambda log: kgs.ArraySource(
            np.zeros(8), batch_size=2, shuffle=True, transform=lambda b, rows: logging_to(log)(b)
        ),
    ],
    ids=["routine", "mixed", "arrays"],
)
@pytest.mark.filterwarnings("ignore:.*narrowed")
def test_the_next_pass_is_begun_before_the_epoch_ends_and_no_step_is_made_twice(model, make):
    log, begun = [], []
    callbacks = after_each_epoch(
        lambda n: begun.append(n == 2 or eventually(lambda: 4 * n + 6 in log))
    )
    model.fit(make(log), epochs=3, callbacks=callbacks, verbose=0)
    assert begun == [True] * 3
    assert trained_steps(model) == list(range(12))
    assert log[-12:] == list(range(12))  # and none after the last epoch


@pytest.mark.parametrize("num_batches", [1, 2, 5])
def test_a_slow_early_step_may_end_during_validation(model, num_batches):
    def routine(batch):
        time.sleep(0.02)
        return stamp(batch)

    validation = on_cpu(routine, num_batches=2, seed=1)
    model.fit(
        on_cpu(routine, num_batches=num_batches), validation_data=validation, epochs=4, verbose=0
    )
    assert trained_steps(model) == list(range(4 * num_batches))


@pytest.mark.parametrize("waits", [False, True])
def test_what_a_callback_changes_holds_for_the_whole_next_pass(model, waits):
    log, options = [], {"scale": 1}

    def routine(batch):
        result = filled(batch, options["scale"])
        log.append(batch.step)
        return result

    def change(epoch):
        assert not waits or epoch or eventually(lambda: 3 in log)
        options["scale"] += 1

    model.fit(
        on_cpu(routine, num_batches=2), epochs=3, callbacks=after_each_epoch(change), verbose=0
    )
    assert trained_steps(model) == [1, 1, 2, 2, 3, 3]


def test_a_change_that_is_undone_before_the_next_pass_leaves_no_trace(model):
    log, options, gate = [], {"scale": 1}, threading.Lock()

    def routine(batch):
        if batch.step == 2:
            log.append("waiting")
            with gate:
                pass
        result = filled(batch, options["scale"])
        log.append(batch.step)
        return result

    def for_a_while(epoch):
        if epoch == 0:
            assert eventually(lambda: "waiting" in log)
            options["scale"] = 7
            gate.release()
            assert eventually(lambda: 2 in log and no_prefetch_thread())
            options["scale"] = 1

    gate.acquire()
    source = on_cpu(routine, num_batches=2)
    model.fit(source, epochs=2, callbacks=after_each_epoch(for_a_while), verbose=0)
    assert trained_steps(model) == [1] * 4


def test_a_callback_may_set_the_batch_size_and_the_pass(model):
    source = on_cpu(lambda batch: filled(batch, 10 * batch.step + batch.size), 1, num_batches=2)
    grow = after_each_epoch(lambda epoch: setattr(source, "batch_size", epoch + 2))
    model.fit(source, epochs=2, callbacks=grow, verbose=0)
    jump = after_each_epoch(lambda epoch: setattr(source, "epoch", 4))
    model.fit(source, epochs=2, callbacks=jump, verbose=0)
    assert trained_steps(model) == [1, 11, 22, 32, 43, 53, 83, 93]


def test_a_routine_with_state_loses_no_call(model):
    state = types.SimpleNamespace(calls=0)

    def routine(batch):
        state.calls += 1
        return filled(batch, state.calls)

    reset = after_each_epoch(lambda epoch: setattr(state, "calls", 0))
    model.fit(on_cpu(routine, num_batches=2), epochs=3, callbacks=reset, verbose=0)
    assert trained_steps(model)[2:] == [1, 2, 1, 2]


def test_a_routine_that_reads_the_sources_epoch_sees_that_of_its_step(model):
    class Counting(kgs.DeviceSource):
        def generate(self, batch):
            return filled(batch, self.epoch if batch.step > 1 else 0)

    model.fit(Counting(batch_size=2, num_batches=2, device="cpu"), epochs=3, verbose=0)
    assert trained_steps(model) == [0, 0, 1, 1, 2, 2]


def test_a_callback_may_rewrite_the_files_that_a_routine_reads(model, tmp_path):
    log, path = [], tmp_path / "value.npy"

    def routine(batch):
        log.append(batch.step)
        return filled(batch, np.load(path))

    def rewrite(epoch):
        assert eventually(no_prefetch_thread)
        np.save(path, 2)

    np.save(path, 1)
    source = on_cpu(routine, num_batches=2)
    model.fit(source, epochs=2, callbacks=after_each_epoch(rewrite), verbose=0)
    assert trained_steps(model) == [1, 1, 2, 2]

    def waits_for_the_head_start(batch):  # Keras's own callbacks do not stand in its way
        assert eventually(lambda: 7 in log)
        return stamp(batch)

    validation = on_cpu(waits_for_the_head_start, num_batches=1)
    stock = [keras.callbacks.TerminateOnNaN()]
    model.fit(source, validation_data=validation, epochs=2, callbacks=stock, verbose=0)
    assert log[-4:] == [4, 5, 6, 7]


def test_an_object_that_cannot_be_looked_into_does_no_harm(model):
    class Touchy:
        def __getattribute__(self, name):
            raise KeyError(name)

    touchy = [Touchy()]
    model.fit(on_cpu(lambda batch: touchy and stamp(batch), num_batches=2), epochs=2, verbose=0)
    assert trained_steps(model) == [0, 1, 2, 3]


def test_an_error_in_an_early_step_is_raised_only_if_that_step_is_needed(model):
    source = on_cpu(lambda batch: filled(batch, [5, 6][batch.step]), num_batches=2)
    stop = after_each_epoch(lambda epoch: setattr(model, "stop_training", True))
    model.fit(source, epochs=2, callbacks=stop, verbose=0)
    source.epoch = 0
    with pytest.raises(IndexError):
        model.fit(source, epochs=2, verbose=0)
    assert trained_steps(model) == [5, 6, 5, 6]


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 1


class Configured:
    shared = 1

    def __init__(self):
        self.nested = {"list": [Slotted()]}

    def __call__(self, batch):
        return self.helper()

    @staticmethod
    def helper():
        return [SCALE for _ in range(2)]


class TestReach:
    @pytest.mark.parametrize(
        "change",
        [
            lambda it, patch: patch.setitem(globals(), "SCALE", 2),
            lambda it, patch: patch.setattr(Configured, "shared", 2),
            lambda it, patch: setattr(it, "new", 2),
            lambda it, patch: it.nested["list"].append(2),
            lambda it, patch: setattr(it.nested["list"][0], "value", 2),
        ],
        ids=["global", "class", "attribute", "list", "slot"],
    )
    def test_a_change_shows(self, monkeypatch, change):
        routine = Configured()
        reach = Reach.of(on_cpu(functools.partial(routine)))
        reach.allow_logs()
        assert not reach.has_changed()
        change(routine, monkeypatch)
        assert reach.has_changed()

    def test_a_module_an_array_a_cell_and_a_long_list_of_items(self, monkeypatch):
        config = types.ModuleType("settings_of_a_simulator")
        monkeypatch.setitem(sys.modules, config.__name__, config)
        config.rate, table, cell = 1, np.zeros(3), 1
        items = [(f"{n}.png", n) for n in range(50_000)]
        view = table[:2]
        view.flags.writeable = False

        def function(item, rng):
            import settings_of_a_simulator

            return settings_of_a_simulator.rate + view.sum() + cell

        def set_cell():
            nonlocal cell
            cell += 1

        source = kgs.SampleSource(function, items, batch_size=2)
        for change in (
            lambda: setattr(config, "rate", 2),
            lambda: table.fill(1),
            set_cell,
            items.reverse,
        ):
            reach = Reach.of(source)
            assert not reach.has_changed()
            change()
            assert reach.has_changed()

    def test_a_routine_that_draws_from_a_global_generator_has_state(self):
        reach = Reach.of(on_cpu(stamp))
        np.random.random()
        reach.allow_logs()
        assert reach.has_changed()

    @pytest.mark.parametrize(
        "hidden",
        [
            itertools.count,
            np.random.default_rng,
            recorder,
            lambda: np.zeros(2**20),
            lambda: iter([]),
            lambda: numba.njit(parallel=True)(lambda: 0),
        ],
    )
    def test_what_cannot_be_compared_is_not_taken_for_constant(self, hidden):
        value = hidden()
        assert Reach.of(on_cpu(lambda batch: value)) is None

    def test_kernels_libraries_and_resident_tables_are_constant(self):
        from tests.kernels import c_kernels, portable_kernels

        table, normal = np.zeros(2**20), kgs.random.normal
        table.flags.writeable = False

        def routine(batch):
            return portable_kernels.reverse, c_kernels.maths, np.sum, keras.ops.sum, normal, table

        assert not Reach.of(on_cpu(routine)).has_changed()
