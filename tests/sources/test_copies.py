"""A copy, a pickle or a forked child's source is independent, and stands where its original did."""

import copy
import pickle

import numpy as np
import pytest

from tests import processes
from tests.sources.every_source import RANDOM, SOURCES, every_source, make
from tests.sources.helpers import StopAfter, host, on_cpu, recorder, stamp, trained_steps

every_way = pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda source: pickle.loads(pickle.dumps(source))],
    ids=["copy", "deepcopy", "pickle"],
)


def one_pass(source):
    return np.concatenate(host(list(source)))[:, 0].tolist()


@every_source
@every_way
def test_a_duplicate_of_a_source_in_use_is_independent(cls, duplicate):
    source = make(cls, RANDOM)  # with a seed that is drawn
    source.epoch = 2
    second = one_pass(source)
    source.epoch = 2
    batches = iter(source)
    next(batches)
    other = duplicate(source)
    assert one_pass(other) == one_pass(source)  # the loops stand alike too
    other.epoch = 2
    assert (type(other), other.epoch, other.seed) == (cls, 2, source.seed)
    source.epoch = 5
    assert one_pass(other) == second != one_pass(source)
    other.epoch = 0
    assert source.epoch == 5
    assert np.concatenate(host(list(batches)))[:, 0].tolist() == second[4:]
    del source, batches
    other.epoch = 2
    assert one_pass(other) == second


@pytest.mark.once
@every_way
@pytest.mark.parametrize(("num_batches", "expected"), [(3, [3, 4, 5]), (None, [2, 3, 4])])
def test_training_goes_on_from_a_duplicate_as_from_its_original(duplicate, num_batches, expected):
    model, source = recorder(), on_cpu(stamp, num_batches=num_batches)
    model.fit(source, steps_per_epoch=num_batches or 2, callbacks=[StopAfter(2)], verbose=0)
    trained_steps(model)
    for each in (duplicate(source), source):
        model.fit(each, steps_per_epoch=3, verbose=0)
        assert trained_steps(model) == expected


@pytest.mark.slow
def test_pickles_in_a_new_process_and_forks(tmp_path):
    sources = [make(cls, RANDOM) for cls in SOURCES]
    for source in sources:
        source.epoch = 1
    (tmp_path / "sources").write_bytes(pickle.dumps([(s, one_pass(copy.copy(s))) for s in sources]))
    out = processes.run("-m", "tests.sources.forking", tmp_path / "sources")
    assert out.count("the child was right") == 2 * len(sources) + 2
