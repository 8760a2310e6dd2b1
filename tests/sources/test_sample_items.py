"""Each item reaches the function as it was when `items` gave it."""

import dataclasses
import types
import warnings

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import host
from tests.sources.test_sample_source import Again

pytestmark = pytest.mark.once


def values(items, function=lambda item: item, **options):
    source = kgs.SampleSource(lambda item, rng: function(item), items, batch_size=3, **options)
    return np.concatenate(host(list(source))).ravel().tolist()


@dataclasses.dataclass(frozen=True)
class Record:
    cells: np.ndarray


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


class Refills:
    """Gives one object again and again, whose first cell counts from 0 to 5."""

    def __init__(self, buffer, wrap=lambda buffer: buffer):
        self.buffer, self.item = buffer, wrap(buffer)

    def fill(self, number):
        self.buffer[0] = number
        return self.item

    def __iter__(self):
        return map(self.fill, range(6))


class RefillsByIndex(Refills):
    __getitem__ = Refills.fill

    def __len__(self):
        return 6


@pytest.mark.parametrize("kind", [Refills, RefillsByIndex])
@pytest.mark.parametrize(
    ("buffer", "wrap", "unwrap"),
    [
        (np.zeros(1, "int32"), lambda b: b, lambda item: item[0]),
        (np.zeros(1, "int32"), read_only, lambda item: item[0]),
        (np.zeros(1, "int32"), lambda b: ("name", {"x": [b]}), lambda item: item[1]["x"][0]),
        (np.zeros(1, "int32"), Record, lambda item: item.cells),
        (np.zeros(1, "int32"), lambda b: types.SimpleNamespace(b=b), lambda item: item.b),
        (bytearray(1), lambda b: b, lambda item: item[0]),
        (bytearray(1), memoryview, lambda item: item[0]),
        ([0], lambda b: b, lambda item: item[0]),
        ({}, lambda b: b, lambda item: item[0]),
    ],
)
def test_items_that_refill_one_buffer(kind, buffer, wrap, unwrap):
    assert values(kind(buffer, wrap), unwrap) == [0, 1, 2, 3, 4, 5]


def test_an_object_that_cannot_be_copied_and_comes_again_is_refused():
    class Cursor:
        def __init__(self, cells):
            self.cells = cells

    with pytest.raises(ValueError, match="the same Cursor object twice in a row"):
        values(Refills([0], Cursor), lambda item: item.cells[0])
    with pytest.raises(ValueError, match="over 64 MiB"):
        values(Refills(np.zeros(2**27, "uint8")), lambda item: item[0])
    with pytest.raises(ValueError, match="the same Cursor object twice in a row"):
        values(RefillsByIndex([0], Cursor), lambda item: item.cells[0], on_error="skip")


def test_what_cannot_change_is_not_copied():
    table, thing = np.zeros(3), object()
    table.flags.writeable = False
    items = Refills([0], lambda buffer: (buffer, table, thing))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert all(values(items, lambda item: item[1] is table and item[2] is thing))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("column", [None, 1])
def test_the_groups_of_a_table(shuffle, column):
    frame = pytest.importorskip("pandas").DataFrame({0: [7, 9, 7, 9], 1: [1, 2, 3, 4], 2: 0})
    groups = frame.groupby(0) if column is None else frame.groupby(0)[column]

    def key_and_sum(item):
        key, group = item
        return int(100 * key + (group[1] if column is None else group).sum())

    assert sorted(values(groups, key_and_sum, shuffle=shuffle)) == [704, 906]


@pytest.mark.parametrize("options", [{}, {"drop_remainder": True}, {"shuffle": True}])
@pytest.mark.parametrize(("change", "word"), [(lambda i: i.append(7), "more"), (list.pop, "fewer")])
def test_a_sequence_that_changes_its_length(options, change, word):
    items = list(range(7))
    source = kgs.SampleSource(lambda item, rng: item, items, batch_size=3, **options)
    list(source)
    change(items)
    with pytest.raises(ValueError, match=f"gave 7 items.*now gives {word}"):
        source.at(0)


def test_an_iterable_that_grows_behind_a_dropped_remainder():
    items = Again(7)
    source = kgs.SampleSource(lambda item, rng: item, items, batch_size=3, drop_remainder=True)
    items.count = 12
    with pytest.raises(ValueError, match=r"gave 7 items.*now gives more"):
        list(source)


def test_items_that_no_pass_reaches_may_grow():
    items = list(range(7))
    source = kgs.SampleSource(lambda item, rng: item, items, batch_size=3, num_batches=1)
    items.append(7)
    assert host(source[0]).tolist() == [0, 1, 2]


def test_indexing_shuffles_once_a_pass(monkeypatch):
    shuffled = []
    monkeypatch.setattr("keras_gpu_sources.feed.steps.require_room", lambda *a: shuffled.append(a))
    source = kgs.SampleSource(lambda item, rng: item, range(12), batch_size=3, shuffle=True, seed=0)
    passes = [np.concatenate([host(source[i]) for i in range(4)]) for source.epoch in (0, 1)]
    assert len(shuffled) == 2
    assert sorted(passes[0]) == sorted(passes[1]) == list(range(12))
    assert passes[0].tolist() != passes[1].tolist()
