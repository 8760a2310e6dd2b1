"""Data that are uploaded once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.devices.cpu import CpuDevice
from tests.sources.helpers import assert_trained_on, host, identity, linear, rows_of


@cuda.jit
def label(y, x):
    i = cuda.grid(1)
    if i < x.shape[0]:
        y[i, 0] = x[i, 0] - 2 * x[i, 2]


@pytest.mark.once
@settings(max_examples=30)
@given(st.integers(1, 30), st.integers(1, 9), st.booleans(), st.booleans(), st.integers(0, 3))
def test_each_row_comes_once_a_pass(count, batch_size, shuffle, drop, epoch):
    drop = drop and count >= batch_size
    ids = np.arange(count, dtype="uint8")
    data = ({"wide": np.stack([ids, ids], axis=1).astype("float16")}, ids)
    source = kgs.ArraySource(data, batch_size=batch_size, shuffle=shuffle, drop_remainder=drop)
    source.epoch = epoch
    batches = host(list(source))
    short = [count % batch_size] if count % batch_size and not drop else []
    assert [len(y) for _, y in batches] == [batch_size] * (count // batch_size) + short
    for x, y in batches:
        assert (x["wide"].dtype, y.dtype) == (np.float16, np.uint8)
        np.testing.assert_array_equal(x["wide"].T, [y, y])
    seen = np.concatenate([y for _, y in batches]).tolist()
    assert len(set(seen)) == len(seen)
    assert shuffle or seen == list(range(len(seen)))


@pytest.mark.once
def test_the_order_is_new_each_pass_and_fixed_by_the_seed():
    def orders(seed):
        data = np.arange(50, dtype="float32")
        source = kgs.ArraySource(data, batch_size=50, shuffle=True, seed=seed)
        return [tuple(host(source.at(step))) for step in (0, 1, 2, 0)]

    assert orders(1) == orders(1)
    assert orders(1)[0] == orders(1)[3]
    assert len({*orders(1), *orders(2), tuple(range(50))}) == 7


def test_training_matches_numpy_with_a_short_last_batch():
    data = rows_of(0, size=21)
    source = kgs.ArraySource(data, batch_size=8, shuffle=True, seed=0)
    batches = [host(source.at(step)) for step in range(6)]
    model = linear()
    model.fit(source, epochs=2, verbose=0)
    assert_trained_on(model, batches)
    in_order = kgs.ArraySource(data[0], batch_size=8, shuffle=False)
    np.testing.assert_array_equal(identity((3,)).predict(in_order, verbose=0), data[0])


@pytest.mark.once
def test_a_transform_labels_the_rows_and_cannot_harm_the_data():
    def transform(batch, x):
        y = batch.empty((batch.size, 1))
        batch.launch(label, y, x)
        x *= 2
        return x, y

    inputs = rows_of(0, size=10)[0]
    source = kgs.ArraySource(inputs, batch_size=4, shuffle=False, transform=transform)
    for _ in range(2):
        x, y = map(np.concatenate, zip(*host(list(source)), strict=True))
        np.testing.assert_array_equal(x, 2 * rows_of(0, size=10)[0])
        np.testing.assert_allclose(y[:, 0], inputs[:, 0] - 2 * inputs[:, 2], atol=1e-6)


@pytest.mark.once
def test_data_that_do_not_fit_on_the_device(monkeypatch):
    # As a GPU does, which cannot read a view in place.
    monkeypatch.setattr(CpuDevice, "keep_rows", CpuDevice.keep)
    huge = np.broadcast_to(np.float32(0), (2**24, 2**24))
    with pytest.raises(MemoryError, match=r"do not fit.*SampleSource"):
        kgs.ArraySource(huge, batch_size=1, shuffle=False).at(0)


@pytest.mark.once
@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((np.ones((4, 2)), np.ones(3)), {}, ValueError, r"`y` has the shape \(3,\).*\(4, 2\)"),
        (np.float32(1), {}, ValueError, "same number of rows"),
        ((1.0, 2.0), {}, TypeError, "Python float as `x`"),
        (np.array(["a"]), {}, TypeError, "a model cannot take"),
        (np.ones((0, 2)), {}, ValueError, "empty"),
        (np.ones(1), {"drop_remainder": True}, ValueError, "make no batch of 2"),
        (np.ones(4), {"transform": 1}, TypeError, r"transform\(batch, rows\)"),
    ],
)
def test_bad_arguments(data, options, error, message):
    with pytest.raises(error, match=message):
        kgs.ArraySource(data, batch_size=2, shuffle=False, **options)
