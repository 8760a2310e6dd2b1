"""Samples made one at a time, on threads or processes."""

import functools
import os
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_gpu_sources as kgs
from tests.sources.helpers import assert_trained_on, eventually, host, linear, only_on, rows_of


def as_in_a_notebook(code, **names):
    """A function that lives in no module which a worker could import."""
    cell = {"__name__": "__main__", "np": np, "os": os, "sys": sys, **names}
    exec(code, cell)
    return cell["make"]


NOISY = as_in_a_notebook("def make(item, rng): return rng.random(2, 'float32'), item")


def joined(source):
    return [np.concatenate(column) for column in zip(*host(list(source)), strict=True)]


class Again:
    """Can be iterated again, but has no length and no index."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


@pytest.mark.once
@settings(max_examples=30)
@given(
    st.integers(1, 20),
    st.integers(1, 7),
    st.sampled_from(["list", "shuffled", "iterable"]),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_every_item_comes_once_a_pass(count, batch_size, kind, workers, prefetch):
    items = Again(count) if kind == "iterable" else list(range(count))
    options = {"batch_size": batch_size, "shuffle": kind == "shuffled", "seed": 3}
    source = kgs.SampleSource(NOISY, items, workers=workers, prefetch=prefetch, **options)
    source.epoch = 1
    assert len(source) == -(-count // batch_size)
    noise, seen = joined(source)
    assert sorted(seen) == list(range(count))
    assert kind == "shuffled" or seen.tolist() == list(range(count))
    # The generator depends on the running number alone, which an endless source gives as the item.
    by_number = kgs.SampleSource(NOISY, batch_size=count, seed=3, workers=1).at(1)
    np.testing.assert_array_equal(noise, host(by_number)[0])
    np.testing.assert_array_equal(host(source[-1])[1], seen[(len(source) - 1) * batch_size :])


@pytest.mark.once
def test_passes_and_seeds_differ():
    def first_pass(seed, epoch):
        source = kgs.SampleSource(NOISY, range(30), batch_size=8, shuffle=True, seed=seed)
        source.epoch = epoch
        return joined(source)

    passes = [first_pass(0, 0), first_pass(0, 1), first_pass(1, 0)]
    assert len({tuple(order) for _, order in passes}) == 3
    assert len(np.unique([noise for noise, _ in passes])) == 3 * 60


@pytest.mark.once
def test_drop_remainder_and_num_batches_shorten_a_pass():
    for items in (range(10), Again(10)):
        for options in ({"drop_remainder": True}, {"num_batches": 2}):
            source = kgs.SampleSource(NOISY, items, batch_size=4, **options)
            assert joined(source)[1].tolist() == list(range(8))


def test_training_matches_numpy():
    x, y, weights = rows_of(0, size=20)
    source = kgs.SampleSource(lambda i, rng: (x[i], y[i], weights[i]), range(20), batch_size=8)
    model = linear()
    model.fit(source, epochs=2, verbose=0)
    batches = [(x[i : i + 8], y[i : i + 8], weights[i : i + 8]) for i in (0, 8, 16)]
    assert_trained_on(model, batches * 2)


def test_python_numbers_and_a_reused_array():
    own = np.empty(1, "uint8")

    def make(item, rng):
        own[:] = item
        return {"list": [item, 0.5], "own": own}, item, item > 0

    x, y, weights = host(kgs.SampleSource(make, batch_size=3, workers=1, device="cpu").at(0))
    assert (x["list"].dtype, y.dtype, weights.dtype) == (np.float32, np.int32, np.bool_)
    assert x["list"].tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert x["own"].tolist() == [[0], [1], [2]]


@pytest.mark.once
def test_workers_run_side_by_side_even_with_batches_of_one():
    together = threading.Barrier(4)

    def make(item, rng):
        together.wait(timeout=20)
        return item

    assert len(list(kgs.SampleSource(make, range(8), batch_size=1, workers=4))) == 8


@pytest.mark.once
def test_a_slow_model_holds_the_workers_back():
    made = []
    source = kgs.SampleSource(lambda i, rng: made.append(i) or i, batch_size=5, workers=2)
    batches = iter(source)
    next(batches)
    limit = 5 * (1 + 2 + 1)  # this batch, the prefetched ones, and one with the workers
    assert eventually(lambda: len(made) == limit)
    assert not eventually(lambda: len(made) > limit, seconds=0.3)


@only_on("tensorflow")
@pytest.mark.parametrize("use_multiprocessing", [False, True])
def test_a_tfrecord_file(tmp_path, use_multiprocessing):
    import tensorflow as tf

    path = str(tmp_path / "data.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for number in range(11):
            writer.write(np.float32([number, -number]).tobytes())
    parse = as_in_a_notebook(
        "def make(item, rng): return np.frombuffer(item, 'float32'), 'tensorflow' in sys.modules"
    )
    records = tf.data.TFRecordDataset(path)
    source = kgs.SampleSource(parse, records, batch_size=4, use_multiprocessing=use_multiprocessing)
    assert len(source) == 3
    for source.epoch in (0, 1):
        x, has_tensorflow = joined(source)
        assert x.tolist() == [[number, -number] for number in range(11)]
        assert has_tensorflow.any() != use_multiprocessing
    with pytest.raises(ValueError, match="never ends"):
        kgs.SampleSource(parse, records.repeat(), batch_size=4)


@pytest.mark.once
class TestProcesses:
    @staticmethod
    def source(function, items=range(10), **options):
        return kgs.SampleSource(function, items, batch_size=4, use_multiprocessing=True, **options)

    def test_they_give_the_same_batches_as_threads(self):
        options = {"shuffle": True, "seed": 5}
        expected = joined(kgs.SampleSource(NOISY, range(10), batch_size=4, workers=1, **options))
        for workers in (1, 3):
            np.testing.assert_equal(
                joined(self.source(NOISY, workers=workers, **options)), expected
            )

    def test_they_are_new_interpreters_with_no_framework(self):
        make = as_in_a_notebook(
            "def make(item, rng):\n"
            "    loaded = {'keras', 'tensorflow', 'jax', 'torch', 'numba'} & set(sys.modules)\n"
            "    return len(loaded), os.getpid()"
        )
        loaded, pids = joined(self.source(make))
        assert not loaded.any()  # which a fork would have
        assert os.getpid() not in pids

    def test_they_see_what_changed_between_passes(self):
        level = [1]
        make = as_in_a_notebook("def make(i, rng): return (level[0],)", level=level)
        source = self.source(make, workers=2)
        assert set(joined(source)[0]) == {1}
        level[0] = 2
        assert set(joined(source)[0]) == {2}

    def test_a_worker_that_dies_is_an_error_and_the_source_recovers(self, tmp_path):
        make = as_in_a_notebook(
            "def make(item, rng):\n"
            "    if item == 5 and not marker.exists():\n"
            "        marker.touch()\n"
            "        os._exit(1)\n"
            "    return (item,)",
            marker=tmp_path / "died",
        )
        source = self.source(make, workers=2)
        with pytest.raises(RuntimeError, match="worker process died"):
            list(source)
        assert joined(source)[0].tolist() == list(range(10))

    def test_an_exception_keeps_its_text_whatever_its_constructor(self):
        make = as_in_a_notebook(
            "class Two(Exception):\n"
            "    def __init__(self, path, why): super().__init__(f'{path} is {why}')\n"
            "class Formats(Exception):\n"
            "    def __init__(self, path): super().__init__(f'cannot read {path}')\n"
            "def make(item, rng):\n"
            "    import threading\n"
            "    locked = ValueError('is locked')\n"
            "    locked.lock = threading.Lock()\n"
            "    raise [Two('a.png', 'torn'), Formats('b.png'), locked][item]"
        )
        source = kgs.SampleSource(make, batch_size=1, workers=1, use_multiprocessing=True)
        expected = [
            (make.__globals__["Two"], "a.png is torn"),
            (make.__globals__["Formats"], "cannot read b.png"),
            (RuntimeError, "A worker process raised ValueError: is locked"),
        ]
        for item, (kind, text) in enumerate(expected):
            with pytest.raises(kind) as caught:
                source.at(item)
            assert (str(caught.value), caught.value.__notes__[0]) == (
                text,
                f"Raised for item {item}: {item}",
            )
            assert "in make" in str(caught.value.__cause__)

    def test_an_item_that_cannot_be_sent_or_loaded_is_no_death(self):
        class FailsToLoad:
            def __reduce__(self):
                return int, ("not a number",)

        with pytest.raises(TypeError, match="An item cannot be sent"):
            self.source(NOISY, [threading.Lock()], workers=1).at(0)
        with pytest.raises(ValueError, match="not a number"):
            self.source(NOISY, [FailsToLoad()], workers=1).at(0)

    def test_a_module_is_imported_anew_but_a_partial_carries_its_values(
        self, monkeypatch, tmp_path
    ):
        (tmp_path / "loader.py").write_text(
            "SCALE = 1\ndef make(item, rng, scale): return SCALE, scale"
        )
        monkeypatch.syspath_prepend(tmp_path)
        import loader

        monkeypatch.setattr(loader, "SCALE", 2)
        source = self.source(functools.partial(loader.make, scale=loader.SCALE), workers=1)
        assert [set(column) for column in joined(source)] == [{1}, {2}]

    def test_a_function_that_cannot_be_sent(self):
        make = as_in_a_notebook("def make(item, rng): return lock", lock=threading.Lock())
        with pytest.raises(TypeError, match=r"cannot be sent.*use_multiprocessing=False"):
            self.source(make)


@pytest.mark.once
@pytest.mark.parametrize("use_multiprocessing", [False, True])
def test_an_exception_names_the_item(use_multiprocessing):
    make = as_in_a_notebook("def make(item, rng): return int(item)")
    items = ["1", "2", "3", "cat.jpg"]
    source = kgs.SampleSource(make, items, batch_size=2, use_multiprocessing=use_multiprocessing)
    with pytest.raises(ValueError, match="invalid literal") as caught:
        list(source)
    assert "item 3: 'cat.jpg'" in caught.value.__notes__[0]


@pytest.mark.once
@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        ([np.ones(2), np.ones(3)], ValueError, r"item 0 .*\(2,\), and item 1 .*\(3,\)"),
        ([0, 0.5], ValueError, "item 0 gives int32.*item 1 gives float32"),
        ([(1, 2), (1,)], ValueError, "structure differs"),
        ([None, None], TypeError, "`return` missing"),
        (["a", "b"], TypeError, "arrays and numbers"),
    ],
)
def test_bad_samples(samples, error, message):
    with pytest.raises(error, match=message):
        kgs.SampleSource(lambda item, rng: item, samples, batch_size=2).at(0)


@pytest.mark.once
@pytest.mark.parametrize(("count", "word"), [(5, "fewer"), (7, "more")])
def test_items_that_change_in_number(count, word):
    items = Again(6)
    source = kgs.SampleSource(NOISY, items, batch_size=4)
    items.count = count
    with pytest.raises(ValueError, match=f"gave 6 items.*now gives {word}"):
        list(source)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"items": iter([1])}, TypeError, "iterated once for each pass"),
        ({"items": "data.tfrecord"}, TypeError, "must be a sequence"),
        ({"items": {1, 2}}, TypeError, "must be a sequence"),
        ({"items": []}, ValueError, "empty"),
        ({"items": Again(4), "shuffle": True}, ValueError, "can be indexed"),
        ({"items": [1, 2, 3], "num_batches": 3}, ValueError, "make only 2 batches"),
        ({"workers": 0}, ValueError, "`workers` must be at least 1"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        kgs.SampleSource(NOISY, batch_size=2, **options)
