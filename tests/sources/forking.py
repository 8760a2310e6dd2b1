"""Loads pickled sources, and reads them in forked children. `test_copies` runs this."""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

import pytest

import keras_gpu_sources as kgs
from tests.sources.every_source import RANDOM, make
from tests.sources.helpers import on_cpu, recorder, stamp
from tests.sources.test_copies import one_pass


def in_a_child(work, *args):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        print("the child was right", flush=True)
        return
    signal.alarm(40)  # ends one that hangs
    try:
        work(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def gives(source, expected):
    source.epoch = source.epoch  # which puts loops back at the current pass
    assert one_pass(source) == expected


def is_refused(batches):
    with pytest.raises(RuntimeError, match="forked after this iterator had begun"):
        next(batches)


def forks_while_the_routine_runs():
    parent, is_running, may_end = os.getpid(), threading.Event(), threading.Event()

    def routine(batch):
        if batch.step == 1 and os.getpid() == parent:
            is_running.set()
            may_end.wait()
        return stamp(batch)[0]

    source = on_cpu(routine, 1, num_batches=30)
    batches = iter(source)
    next(batches)
    is_running.wait()
    try:
        in_a_child(gives, source, list(range(30)))
    finally:
        may_end.set()


def main(path):
    recorder().fit(on_cpu(stamp, num_batches=3), verbose=0)  # starts the framework's threads
    for source, expected in pickle.loads(Path(path).read_bytes()):
        gives(source, expected)
        batches = iter(source)
        next(batches)
        in_a_child(gives, source, expected)
        in_a_child(is_refused, batches)
        assert len(list(batches)) == 2
    forks_while_the_routine_runs()

    options = {"function": lambda item, rng: rng.random(1, "float32"), "workers": 1}
    source = make(kgs.SampleSource, RANDOM, use_multiprocessing=True, **options)
    expected = one_pass(source)
    in_a_child(gives, source, expected)
    gives(source, expected)


if __name__ == "__main__":
    main(sys.argv[1])
