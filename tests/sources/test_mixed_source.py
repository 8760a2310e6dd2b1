"""`MixedSource` against NumPy's `concatenate`, and sources of sources of sources."""

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.every_source import RANDOM, every_source, make
from tests.sources.helpers import assert_trained_on, host, linear, on_cpu, regression, rows_of


def test_training_on_real_and_simulated_rows_is_training_on_their_concatenation():
    x, y, _ = rows_of(99, size=10)
    real = kgs.ArraySource((x, y), batch_size=4, shuffle=False)
    source = kgs.MixedSource([real, on_cpu(regression, 8)], num_batches=4)
    model = linear()
    model.fit(source, epochs=2, verbose=0)
    expected = []
    for step in range(8):
        rows = slice(step % 3 * 4, step % 3 * 4 + 4)  # the third has two
        expected.append(
            [np.concatenate([a[rows], b]) for a, b in zip((x, y), rows_of(step), strict=False)]
        )
    assert_trained_on(model, expected)
    assert (source.batch_size, source.epoch, real.epoch) == (12, 2, 0)


@pytest.mark.once
@every_source
@pytest.mark.parametrize("prefetch", [0, 2])
def test_any_source_can_be_mixed_replayed_and_cached(cls, prefetch):
    inner = make(cls, RANDOM, prefetch=prefetch)
    steps = [host(inner.at(step)) for step in range(7)]
    other = make(cls, RANDOM, prefetch=prefetch)
    both = kgs.MixedSource([inner, other], num_batches=7, device="cpu")
    joined = [np.concatenate([x, host(other.at(step))]) for step, x in enumerate(steps)]
    np.testing.assert_array_equal(host(list(both)), joined)
    options = {"capacity": 1, "reuse": 1, "batch_size": 1, "num_batches": 28, "device": "cpu"}
    rows = kgs.ReplaySource(inner, **options, verbose=False)
    np.testing.assert_array_equal(np.concatenate(host(list(rows))), np.concatenate(steps))
    np.testing.assert_array_equal(host(list(inner.cache(shuffle=False, verbose=False))), steps[:3])


@pytest.mark.once
def test_a_replay_of_a_mix_whose_batches_vary_in_size():
    first, second = (np.arange(count, dtype="int32") + 100 * count for count in (5, 3))
    mixed = kgs.MixedSource(
        [kgs.ArraySource(a, batch_size=2, shuffle=False) for a in (first, second)]
    )
    rows = np.concatenate([host(mixed.at(step)) for step in range(12)])
    source = kgs.ReplaySource(mixed, capacity=1, reuse=1, batch_size=1, verbose=False)
    steps = [37, *range(20), 5]
    assert [host(source.at(step))[0] for step in steps] == rows[steps].tolist()


@pytest.mark.once
def test_nested_batches_and_a_source_that_returns_fewer_rows():
    def routine(batch):
        rows = np.full(batch.size - 1, batch.size, "uint8")
        return {"a": rows, "b": [rows > 2]}, rows.astype("float16")

    (x, y) = host(kgs.MixedSource([on_cpu(routine, 2), on_cpu(routine, 3)], device="cpu").at(0))
    assert (x["a"].tolist(), x["b"][0].tolist()) == ([2, 3, 3], [False, True, True])
    assert (y.tolist(), y.dtype) == ([2, 3, 3], np.float16)


@pytest.mark.once
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda b: b.zeros((4, 2)), r"structure differs: `sources\[0\]` gives \(array, array\)"),
        (lambda b: (b.zeros((4, 2)), b.zeros(4, "int8")), "dtype of `y`.*float32.*int8"),
        (lambda b: (b.zeros((4, 3)), b.zeros(4)), r"shape of `x`.*\(None, 2\).*\(None, 3\)"),
        (lambda b: (b.zeros((4, 2)), b.zeros(3)), r"whole rows.*`y` has the shape \(3,\)"),
    ],
)
def test_sources_that_disagree(other, message):
    first = on_cpu(lambda batch: (batch.zeros((4, 2)), batch.zeros(4)))
    with pytest.raises(ValueError, match=message):
        kgs.MixedSource([first, on_cpu(other)], device="cpu").at(0)


@pytest.mark.once
def test_bad_arguments_and_errors_name_the_source():
    good = on_cpu(regression)
    with pytest.raises(TypeError, match="a list of sources"):
        kgs.MixedSource(good)
    with pytest.raises(ValueError, match="at least one"):
        kgs.MixedSource([])
    with pytest.raises(TypeError, match=r"`sources\[1\]` must be a source"):
        kgs.MixedSource([good, np.zeros(3)])
    with pytest.raises(ZeroDivisionError) as caught:
        list(kgs.MixedSource([good, on_cpu(lambda batch: 1 / 0)], num_batches=2))
    assert "`sources[1]`" in " ".join(caught.value.__notes__)
