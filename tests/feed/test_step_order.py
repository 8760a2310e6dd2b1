"""Which batch comes when, and when the hooks fire."""

import threading
import time
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_gpu_sources as kgs
from tests.sources.helpers import (
    BACKEND,
    StopAfter,
    eventually,
    host,
    no_prefetch_thread,
    on_cpu,
    only_on,
    recorder,
    stamp,
    trained_steps,
)


@pytest.fixture(scope="module")
def shared_model():
    return recorder()


@pytest.fixture
def model(shared_model):
    trained_steps(shared_model)
    return shared_model


def steps_of(batches):
    return [int(host(x)[0, 0]) for x, _ in batches]


class Logged(kgs.DeviceSource):
    def __init__(self, **options):
        super().__init__(batch_size=2, **options)
        self.log = []

    def generate(self, batch):
        self.log.append(batch.step)
        return stamp(batch)

    def on_epoch_begin(self):
        super().on_epoch_begin()
        self.log.append(f"begin {self.epoch}")

    def on_epoch_end(self):
        super().on_epoch_end()
        self.log.append(f"end {self.epoch}")

    def log_after_look(self):
        return self.log[self.log.index("begin 0") :]


ACTIONS = st.one_of(
    st.tuples(st.just("fit"), st.integers(1, 3)),
    st.tuples(st.just("fit from"), st.integers(0, 6)),
    st.tuples(st.just("cut short"), st.integers(1, 4)),
    st.tuples(st.just("set"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["predict", "evaluate", "loop"]), st.just(0)),
)


@pytest.mark.colab
@settings(max_examples=20)
@given(st.integers(1, 4), st.integers(0, 3), st.lists(ACTIONS, min_size=2, max_size=5))
def test_only_training_moves_a_source(shared_model, length, prefetch, actions):
    model, epoch, is_cut = shared_model, 0, False
    source = kgs.DeviceSource(stamp, batch_size=2, num_batches=length, prefetch=prefetch)
    trained_steps(model)
    for action, number in actions:
        current = list(range(epoch * length, (epoch + 1) * length))
        if action == "fit":
            model.fit(source, epochs=number, verbose=0)
            first, epoch, is_cut = epoch + is_cut, epoch + is_cut + number, False
            assert trained_steps(model) == list(range(first * length, epoch * length))
        elif action == "fit from":
            model.fit(source, initial_epoch=number, epochs=number + 1, verbose=0)
            epoch, is_cut = max(epoch + is_cut, number) + 1, False
            assert trained_steps(model) == list(range((epoch - 1) * length, epoch * length))
        elif action == "cut short":
            steps, epoch, is_cut = min(number, length), epoch + is_cut, True
            model.fit(source, epochs=2, callbacks=[StopAfter(steps)], verbose=0)
            assert trained_steps(model) == list(range(epoch * length, epoch * length + steps))
        elif action == "set":
            source.epoch, epoch, is_cut = number, number, False
        elif action == "predict":
            assert model.predict(source, verbose=0)[::2, 0].tolist() == current
        elif action == "evaluate":
            model.evaluate(source, verbose=0)
        else:
            assert steps_of(source) == current
        assert source.epoch == epoch


@pytest.mark.colab
@pytest.mark.parametrize("each", [1, 2])
def test_hooks_fire_once_a_pass_and_nothing_is_made_across_them(each):
    source, validation = Logged(num_batches=3, prefetch=4), Logged(num_batches=2)
    model = recorder(steps_per_execution=each)
    model.fit(source, epochs=2, validation_data=validation, verbose=0)
    assert source.log_after_look() == ["begin 0", 0, 1, 2, "end 0", "begin 1", 3, 4, 5, "end 1"]
    assert len(source.log) <= 11  # with the batch that Keras builds the model from
    assert validation.log == [0, 1, 0, 1]
    assert trained_steps(model) == list(range(6))


def test_what_a_hook_changes_holds_for_the_whole_next_pass(model):
    class Growing(kgs.DeviceSource):
        def on_epoch_end(self):
            self.batch_size *= 2

        def generate(self, batch):
            return (batch.zeros((batch.size, 1)) + batch.size,) * 2

    model.fit(Growing(batch_size=2, num_batches=2, prefetch=3), epochs=2, verbose=0)
    assert trained_steps(model) == [2, 2, 4, 4]


@pytest.mark.colab
def test_an_endless_source_goes_on_with_no_warning_and_no_hooks(model):
    source = Logged()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(source, steps_per_epoch=3, epochs=4, verbose=0)
    assert trained_steps(model) == list(range(12))
    assert source.log[-12:] == list(range(12))
    assert source.epoch is None
    assert steps_of([source[0], source[5]]) == [12, 17]
    model.fit(source, steps_per_epoch=2, verbose=0)
    assert trained_steps(model) == [12, 13]
    model.fit(source, steps_per_epoch=2, initial_epoch=10, epochs=11, verbose=0)
    assert trained_steps(model) == [20, 21]


@pytest.mark.colab
def test_executions_that_overrun_an_epoch_skip_and_repeat_nothing():
    model, source = recorder(steps_per_execution=3), on_cpu(stamp)
    model.fit(source, steps_per_epoch=4, epochs=2, verbose=0)  # Keras makes that 6 steps
    model.fit(source, steps_per_epoch=4, initial_epoch=3, epochs=4, verbose=0)
    assert trained_steps(model) == [*range(12), *range(18, 24)]


@pytest.mark.colab
def test_epochs_of_another_length_run_on_through_the_passes(model):
    source = Logged(num_batches=3)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(source, steps_per_epoch=2, epochs=3, verbose=0)
    assert source.log_after_look() == ["begin 0", 0, 1, 2, "end 0", "begin 1", 3, 4, 5, "end 1"]
    assert trained_steps(model) == list(range(6))
    model.fit(Logged(num_batches=3), steps_per_epoch=2, initial_epoch=2, epochs=4, verbose=0)
    assert trained_steps(model) == [4, 5, 6, 7]


@pytest.mark.colab
@only_on("jax")
@pytest.mark.parametrize("num_batches", [None, 3])
def test_reading_ahead_as_on_a_gpu_loses_no_step(monkeypatch, num_batches):
    class StopAfterAnEpoch(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.stop_training = True

    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    model, source = recorder(), on_cpu(stamp, num_batches=num_batches)
    model.fit(source, steps_per_epoch=3, epochs=2, verbose=0)
    model.fit(source, steps_per_epoch=3, epochs=5, callbacks=[StopAfterAnEpoch()], verbose=0)
    model.fit(source, steps_per_epoch=3, verbose=0)
    assert trained_steps(model) == list(range(12))


@pytest.mark.colab
def test_validation_steps_take_the_start_of_the_pass(model):
    for validation in (Logged(), Logged(num_batches=5)):
        data = np.zeros((4, 1), "float32")
        model.fit(data, data, epochs=2, validation_data=validation, validation_steps=2, verbose=0)
        assert validation.log == [0, 1, 0, 1]


@pytest.mark.once
def test_indexing():
    source = on_cpu(stamp, num_batches=3)
    source.epoch = 2
    assert len(source) == 3
    assert steps_of([source[0], source[2], source[-1], source.at(1), source.at(99)]) == [
        *(6, 8, 8),
        *(1, 99),
    ]
    assert isinstance(source, keras.utils.PyDataset)
    with pytest.raises(IndexError, match="no batch 3"):
        source[3]


@pytest.mark.once
def test_the_next_batch_is_made_while_the_caller_has_this_one():
    source = Logged(prefetch=2)
    batches = iter(source)
    next(batches)
    assert eventually(lambda: source.log == [0, 1, 2])
    assert eventually(no_prefetch_thread)  # it ended, having nothing more to do
    assert source.log == [0, 1, 2]
    assert steps_of(next(batches) for _ in range(4)) == [1, 2, 3, 4]


@pytest.mark.once
def test_the_routine_never_runs_twice_at_once():
    running, overlaps = [], []

    def routine(batch):
        running.append(batch.step)
        time.sleep(0.002)
        overlaps.append(len(running))
        running.pop()
        return stamp(batch)

    source = on_cpu(routine, num_batches=10)
    for first, second in zip(source, source, strict=True):
        assert steps_of([first])[0] + 10 == steps_of([second])[0]
        source.at(3)
    assert max(overlaps) == 1


def test_with_no_prefetch_the_routine_runs_on_the_callers_thread(model):
    threads = set()

    def routine(batch):
        threads.add(threading.current_thread())
        return stamp(batch)

    model.fit(on_cpu(routine, num_batches=3, prefetch=0), verbose=0)
    assert threads == {threading.current_thread()}


@pytest.mark.colab
class TestInterruptions:
    class BrokenError(Exception):
        pass

    @pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
    @pytest.mark.parametrize("failing_step", [0, 2])
    def test_the_routines_own_exception_reaches_the_caller(self, model, method, failing_step):
        is_broken = True

        def routine(batch):
            if is_broken and batch.step == failing_step:
                raise self.BrokenError("no more")
            return stamp(batch)

        model.fit(on_cpu(stamp, num_batches=1), verbose=0)
        trained_steps(model)
        source = on_cpu(routine, num_batches=4)
        with pytest.raises(self.BrokenError, match="no more") as caught:
            getattr(model, method)(source, verbose=0)
        assert f"step {failing_step}" in " ".join(caught.value.__notes__)
        assert eventually(no_prefetch_thread)
        # The weights survive, with the steps that were trained.
        assert trained_steps(model) == list(range(failing_step if method == "fit" else 0))
        is_broken = False
        model.fit(source, verbose=0)
        assert trained_steps(model) == ([4, 5, 6, 7] if method == "fit" else [0, 1, 2, 3])

    def test_ctrl_c(self, model):
        source = Logged(num_batches=10)
        with pytest.raises(KeyboardInterrupt) as caught:  # which keeps `fit`'s frame alive
            model.fit(source, callbacks=[StopAfter(2, KeyboardInterrupt())], verbose=0)
        assert eventually(no_prefetch_thread)
        del caught
        model.fit(source, verbose=0)
        assert trained_steps(model) == [0, 1, *range(10, 20)]
        assert [entry for entry in source.log if isinstance(entry, str)] == [
            *("begin 0", "end 0", "begin 1", "end 1")
        ]

    @pytest.mark.parametrize("prefetch", [0, 2])
    def test_a_routine_that_runs_dry_does_not_end_the_epoch_quietly(self, model, prefetch):
        def routine(batch):
            if batch.step == 1 and BACKEND == "tensorflow" and prefetch:
                import tensorflow as tf

                raise tf.errors.OutOfRangeError(None, None, "dry")
            return stamp(batch) if batch.step == 0 else next(iter([]))

        with pytest.raises(RuntimeError, match=r"StopIteration|ran out of data"):
            model.fit(on_cpu(routine, num_batches=3, prefetch=prefetch), verbose=0)
