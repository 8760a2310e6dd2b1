"""`SampleSource(transform=)`: samples are read on the host, and changed on the device."""

import tracemalloc

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import assert_trained_on, host, linear, rows_of

X = rows_of(0, size=10)[0]


def labelled(batch, rows):
    assert isinstance(rows["x"], batch.xp.ndarray)
    assert rows["id"].dtype == np.int64  # whatever the backend would take
    return rows["x"], batch.normal((batch.size, 1), rows["x"][:, :1], 0.1)


def test_it_gives_the_batches_of_an_array_source():
    options = {"batch_size": 4, "shuffle": True, "seed": 3, "transform": labelled}
    ids = 2**40 + np.arange(10)
    source = kgs.SampleSource(lambda i, rng: {"x": X[i], "id": ids[i]}, range(10), **options)
    control = kgs.ArraySource({"x": X, "id": ids}, **options)
    model = linear()
    model.fit(source, epochs=2, verbose=0)
    assert_trained_on(model, host([control.at(step) for step in range(6)]))


@pytest.mark.once
def test_a_transform_is_checked_as_any_routine_is():
    def source(transform):
        return kgs.SampleSource(lambda i, rng: X[i], range(10), batch_size=4, transform=transform)

    with pytest.raises(ValueError, match="never written"):
        source(lambda batch, x: (x, batch.empty(batch.size))).at(0)
    with pytest.raises(TypeError, match=r"transform\(batch, rows\)"):
        source("normalize")


@pytest.mark.once
@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_of_10_gb_takes_a_few_batches_of_memory(tmp_path, processes):
    length, path = 2_500_000_000, tmp_path / "series.npy"
    np.lib.format.open_memmap(path, "w+", "float32", (length,))[-3:] = 1, 2, 3
    windows = np.lib.stride_tricks.sliding_window_view(np.load(path, "r")[5:], 4096)[::-1]
    source = kgs.SampleSource(
        lambda item, rng: windows[item and rng.integers(len(windows))],
        batch_size=64,
        num_batches=30,
        transform=lambda batch, x: batch.uniform(x.shape, x, x + 0.5),
        workers=2,
        use_multiprocessing=processes,
    )
    assert np.floor(host(source.at(0))[0, -4:]).tolist() == [0, 1, 2, 3]
    tracemalloc.start()
    count = sum(1 for _ in source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 30
    assert peak < 24 * 64 * 4096 * 4
