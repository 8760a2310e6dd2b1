"""Ctrl-C is never lost, and a source can be used straight after it."""

import _thread
import operator
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.keras_internals import epoch_iterator
from tests import processes
from tests.sources.every_source import every_source, first_cells, make
from tests.sources.helpers import BACKEND, eventually, host, recorder, trained_steps
from tests.sources.test_sample_source import as_in_a_notebook

STALL_SECONDS = 60


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def drop_with_ctrl_c_pending(held):
    """No Python code runs between the two calls, so a finaliser's would be the first to see it."""
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, [_thread.interrupt_main, held.clear]))
        time.sleep(0)


@every_source
@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("taken", [1, 3])
def test_no_finaliser_swallows_it(cls, prefetch, taken):
    source = [make(cls, prefetch=prefetch)]
    iterator = [iter(source[0])]
    batches = [next(iterator[0]) for _ in range(taken)]
    outlives_the_source = [source[0].at(0)]
    drop_with_ctrl_c_pending(iterator)
    drop_with_ctrl_c_pending(batches)
    assert first_cells(source[0]) == [0, 1, 2]
    drop_with_ctrl_c_pending(source)
    drop_with_ctrl_c_pending(outlives_the_source)


@pytest.mark.colab
@every_source
@pytest.mark.parametrize("prefetch", [0, 2])
def test_nor_does_the_iterator_that_keras_drops(cls, prefetch, monkeypatch):
    owner, method = epoch_iterator._Adapter, "get_jax_iterator"  # which serves torch too
    if BACKEND == "tensorflow":
        from keras_gpu_sources.handover.tensorflow import EagerDataset

        owner, method = EagerDataset, "__iter__"
    held, stock = [], getattr(owner, method)

    def keeping(*args, **kwargs):
        held.append(stock(*args, **kwargs))
        return held[-1]

    monkeypatch.setattr(owner, method, keeping)
    recorder().fit(make(cls, prefetch=prefetch), verbose=0)
    assert any(iterator.gi_suspended for iterator in held)
    drop_with_ctrl_c_pending(held)


def stalling(marker):
    """Item 5 stalls the first time, for as long as `marker` holds its worker's process id."""
    return as_in_a_notebook(
        "def make(item, rng):\n"
        "    if item == 5 and not marker.exists():\n"
        "        marker.write_text(str(os.getpid()))\n"
        "        deadline = time.monotonic() + seconds\n"
        "        while marker.read_text() and time.monotonic() < deadline:\n"
        "            time.sleep(0.01)\n"
        "    return np.float32([item // 4]), np.float32([0])",
        marker=marker,
        time=time,
        seconds=STALL_SECONDS,
    )


def interrupt_when(condition):
    def send():
        if eventually(condition, STALL_SECONDS):
            time.sleep(0.3)  # for the reader to come to its wait
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=send, daemon=True).start()


@pytest.mark.parametrize(
    ("prefetch", "use_multiprocessing"),
    [(0, False), (2, False), pytest.param(2, True, marks=pytest.mark.once)],
)
def test_a_stalled_sample_does_not_hold_up_the_next_fit(tmp_path, prefetch, use_multiprocessing):
    marker, model = tmp_path / "stalled", recorder()
    options = {"workers": 1, "prefetch": prefetch, "use_multiprocessing": use_multiprocessing}
    source = kgs.SampleSource(stalling(marker), range(12), batch_size=4, **options)
    trained = []
    note = kgs.callbacks.SourceStats(source)
    note.on_train_batch_end = lambda batch, logs: trained.append(batch)
    try:
        interrupt_when(lambda: trained and marker.exists())
        with pytest.raises(
            KeyboardInterrupt
        ) as caught:  # which keeps the frames, as a notebook does
            model.fit(source, callbacks=[note], verbose=0)
        began = time.monotonic()
        model.fit(source, verbose=0)
        assert time.monotonic() - began < STALL_SECONDS / 2
        assert trained_steps(model) == [0, 0, 1, 2]
        if use_multiprocessing:
            assert eventually(lambda: not Path("/proc", marker.read_text()).exists())
        del caught
    finally:
        marker.write_text("")


@pytest.mark.once
def test_a_stalled_sample_of_an_idle_reader_holds_up_no_other(tmp_path):
    marker = tmp_path / "stalled"
    source = kgs.SampleSource(stalling(marker), range(12), batch_size=4, workers=2)
    try:
        batches = iter(source)
        next(batches)
        assert eventually(marker.exists)
        began = time.monotonic()
        assert first_cells(source) == [0, 1, 2]
        assert time.monotonic() - began < STALL_SECONDS / 2
    finally:
        marker.write_text("")


@pytest.mark.once
def test_a_stalled_process_is_killed_with_cancelled_work_behind_it(tmp_path):
    marker = tmp_path / "stalled"
    options = {"batch_size": 4, "workers": 1, "use_multiprocessing": True}
    source = kgs.SampleSource(stalling(marker), range(40), **options)
    try:
        readers = [iter(source)]
        next(readers[0])
        assert eventually(lambda: marker.exists() and marker.read_text())
        readers.clear()
        interrupt_when(lambda: True)
        with pytest.raises(KeyboardInterrupt):
            list(source)
        assert eventually(lambda: not Path("/proc", marker.read_text()).exists())
        assert first_cells(source) == list(range(10))
    finally:
        marker.write_text("")


@pytest.mark.once
def test_worker_processes_leave_it_to_the_parent():
    function = as_in_a_notebook("def make(item, rng): return os.getpid()")
    source = kgs.SampleSource(function, batch_size=1, workers=1, use_multiprocessing=True)
    (worker,) = host(source.at(0)).tolist()
    os.kill(worker, signal.SIGINT)  # as a terminal does, to each process of the job
    time.sleep(0.2)
    np.testing.assert_array_equal(host(source.at(1)), [worker])


@pytest.mark.once
@pytest.mark.slow
def test_a_script_ends_in_spite_of_a_stalled_sample_and_an_open_iterator():
    script = """if True:
        import signal, threading, time
        import keras_gpu_sources as kgs

        def stall(item, rng):
            time.sleep(0.5)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(120)
            print("the sample was waited for", flush=True)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            list(kgs.SampleSource(stall, [0], batch_size=1))
        except KeyboardInterrupt:
            print("interrupted")

        batches = iter(kgs.DeviceSource(lambda batch: batch.zeros(3), batch_size=3))
        kept = next(batches)  # and the next are being prefetched
        print("leaving")
    """
    printed = processes.run("-c", script, **processes.ANY_BACKEND)
    assert printed.splitlines() == ["interrupted", "leaving"]
