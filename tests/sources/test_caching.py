"""`source.cache()`."""

import copy
import pickle

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import host, linear, on_cpu, regression, rows_of, stamp


@pytest.mark.once
def test_a_validation_set_is_made_once_and_gives_the_same_scores():
    log = []

    def routine(batch):
        log.append(batch.step)
        return regression(batch)

    source = on_cpu(routine, 8, num_batches=3)
    source.epoch = 2
    cached, scores = source.cache(verbose=False), []
    for validation in (cached, on_cpu(regression, 8, num_batches=3)):
        validation.epoch = 2
        training = rows_of(50)[:2]
        history = linear().fit(*training, validation_data=validation, epochs=3, verbose=0).history
        scores.append(history["val_loss"])
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)
    assert log == [6, 7, 8]
    assert isinstance(cached, kgs.ArraySource)
    assert (source.epoch, len(cached), cached.batch_size, cached.device) == (2, 3, 8, "cpu")


@pytest.mark.once
def test_a_shuffled_cache_follows_the_sources_seed_and_can_be_copied():
    def passes(cached):
        return [np.concatenate(host([cached.at(3 * n + i) for i in range(3)])) for n in range(2)]

    def cached(seed):
        source = kgs.SampleSource(lambda item, rng: item, range(11), batch_size=4, seed=seed)
        return source.cache(shuffle=True, verbose=False)

    first, second = passes(cached(1))
    assert sorted(first) == sorted(second) == list(range(11))
    assert first.tolist() != second.tolist() != passes(cached(2))[1].tolist()
    for other in (copy.deepcopy(cached(1)), pickle.loads(pickle.dumps(cached(1)))):
        np.testing.assert_array_equal(passes(other), [first, second])


@pytest.mark.once
def test_batches_with_fewer_rows_are_closed_up():
    def routine(batch):
        rows = np.full(batch.step + 1, batch.step, "int8")
        return {"a": rows, "b": (rows[:, None] * np.ones(2, "float32"),)}

    batches = host(list(on_cpu(routine, num_batches=3).cache(verbose=False)))
    assert [batch["a"].tolist() for batch in batches] == [[0, 1, 1, 2], [2, 2]]
    assert batches[1]["b"][0].tolist() == [[2, 2], [2, 2]]


@pytest.mark.once
def test_it_shows_progress(capsys):
    on_cpu(stamp, num_batches=7).cache()
    shown = capsys.readouterr().out
    assert "Caching 28 rows on cpu" in shown
    assert "7/7" in shown
    on_cpu(stamp, num_batches=7).cache(verbose=False)
    assert capsys.readouterr().out == ""


@pytest.mark.once
@pytest.mark.parametrize(
    ("routine", "num_batches", "error", "message"),
    [
        (stamp, None, ValueError, "endless.*`num_batches`"),
        (stamp, 2**50, MemoryError, r"A cache of \d+ rows does not fit on cpu.*8 bytes a row"),
        (lambda b: b.zeros((4, b.step + 1)), 2, ValueError, "shape of `x`.*pad"),
        (lambda b: b.zeros(5), 2, ValueError, "has 5 rows.*`batch.size`"),
    ],
)
def test_refusals(routine, num_batches, error, message):
    with pytest.raises(error, match=message):
        on_cpu(routine, num_batches=num_batches).cache(verbose=False)
