"""What Keras takes as data, a source takes. What it cannot read rightly, it refuses by name."""

import tracemalloc

import h5py
import keras
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

import keras_gpu_sources as kgs
from tests.sources.every_source import DOTS, SOURCES, every_source, make
from tests.sources.helpers import (
    BACKEND,
    assert_trained_on,
    host,
    identity,
    linear,
    on_cpu,
    once,
    rows_of,
)

X = np.arange(30, dtype="float32").reshape(10, 3)


def pandas():
    return pytest.importorskip("pandas")


def memory_map(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


def hdf5(folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=X)


class OnlyArrayProtocol:
    def __array__(self, dtype=None, copy=None):
        return X

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index]


KINDS = {
    "frame": lambda _: pandas().DataFrame(X, index=range(10, 0, -1), columns=[2, 0, 1]),
    "mixed frame": lambda _: pandas().DataFrame(X).astype({0: "int8", 1: "float64"}),
    "memory map": memory_map,
    "hdf5": hdf5,
    "fortran order": lambda _: np.asfortranarray(X),
    "reversed view": lambda _: X[::-1].copy()[::-1],
    "windows": lambda _: sliding_window_view(X.ravel(), 3)[::3],
    "big-endian": lambda _: X.astype(">f4"),
    "nothing masked": lambda _: np.ma.masked_less(X, -1),
    "tensor": lambda _: keras.ops.convert_to_tensor(X),
    "array protocol": lambda _: OnlyArrayProtocol(),
    "list": lambda _: X.tolist(),
}
# How each source is given one array. A new source needs a line here.
GIVEN = {
    "ArraySource": lambda data: kgs.ArraySource(data, batch_size=4, shuffle=False),
    "ImageSource": lambda data: make(
        kgs.ImageSource,
        directory=DOTS[:10],
        labels=data,
        label_mode="raw",
        transform=lambda batch, rows: rows[1],
    ),
    "SampleSource": lambda data: kgs.SampleSource(lambda row, rng: row, data, batch_size=4),
    "DeviceSource": lambda data: kgs.DeviceSource(
        lambda batch: np.asarray(data) if isinstance(data, list) else data,
        batch_size=10,
        num_batches=1,
    ),
    "MixedSource": lambda data: kgs.MixedSource([GIVEN["ArraySource"](data)], num_batches=3),
    "ReplaySource": lambda data: (
        kgs.ReplaySource(  # one row at a time, so that they keep their order
            kgs.ArraySource(data, batch_size=4, shuffle=False),
            capacity=1,
            reuse=1,
            batch_size=1,
            num_batches=10,
        )
    ),
}


@pytest.fixture(scope="module")
def model():
    return identity((3,))


@pytest.mark.once
def test_all_three_sources_are_found():
    assert {kgs.ArraySource, kgs.DeviceSource, kgs.SampleSource} <= set(SOURCES)


@pytest.mark.parametrize("cls", SOURCES, ids=lambda cls: cls.__name__)
@pytest.mark.parametrize("kind", [kind if kind == "tensor" else once(kind) for kind in KINDS])
@pytest.mark.filterwarnings("ignore:.*narrowed")
def test_each_kind_of_data_arrives(model, tmp_path, cls, kind):
    source = GIVEN[cls.__name__](KINDS[kind](tmp_path))
    np.testing.assert_array_equal(model.predict(source, verbose=0), X)


@pytest.mark.once
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_can_be_shuffled(tmp_path, kind):
    data = (KINDS[kind](tmp_path), list(range(10)))
    x, rows = host(kgs.ArraySource(data, batch_size=10, shuffle=True, seed=0).at(0))
    assert rows.tolist() != sorted(rows) == list(range(10))
    np.testing.assert_array_equal(x, X[rows])


@pytest.mark.once
def test_a_frame_and_series_train_as_in_keras():
    x, y, weights = rows_of(0, size=21)
    frame = pandas().DataFrame(x.astype("float64"), index=np.arange(21)[::-1])
    labels, weighting = pandas().Series(y[:, 0].astype("float64")), pandas().Series(weights)
    ours, stock = linear(), linear()
    source = kgs.ArraySource((frame, labels, weighting), batch_size=8, shuffle=False)
    ours.fit(source, verbose=0)
    stock.fit(frame, labels, sample_weight=weighting, batch_size=8, shuffle=False, verbose=0)
    batches = [(x[i : i + 8], y[i : i + 8], weights[i : i + 8]) for i in (0, 8, 16)]
    for trained in (ours, stock):
        assert_trained_on(trained, batches)
    assert [(a.shape, a.dtype) for a in host(source[0])[:2]] == [((8, 3), "f4"), ((8, 1), "f4")]


@pytest.mark.once
class TestArraySource:
    @staticmethod
    def whole(data):
        return host(kgs.ArraySource(data, batch_size=99, shuffle=False, device="cpu").at(0))

    def test_a_series_with_no_frame_beside_it_is_a_plain_array(self):
        assert self.whole((X, pandas().Series(X[:, 0])))[1].shape == (10,)

    def test_columns_of_bools_and_of_nullable_integers(self):
        frame = pandas().DataFrame({"a": [True, False], "b": [7, 8]}).astype({"b": "Int16"})
        assert self.whole(frame).tolist() == [[1, 7], [0, 8]]

    def test_lists_hold_numbers_or_group_arrays(self):
        (first, second), labels = self.whole(([X[:2], [(1, 2.5), (3, 4)]], [0, 1]))
        assert (first.tolist(), second.tolist()) == (X[:2].tolist(), [[1, 2.5], [3, 4]])
        assert (second.dtype, labels.dtype) == (np.float32, np.int32)

    def test_an_hdf5_file_may_be_closed_before_the_first_batch(self, tmp_path):
        data = hdf5(tmp_path)
        source = kgs.ArraySource(data, batch_size=10, shuffle=False)
        data.file.close()
        np.testing.assert_array_equal(host(source[0]), X)

    def test_an_hdf5_data_set_that_does_not_fit(self, tmp_path):
        with h5py.File(tmp_path / "huge.h5", "w") as file:
            data = file.create_dataset("x", (2**24, 2**24), "f4", chunks=(64, 64))
            with pytest.raises(MemoryError, match=r"does not fit.*SampleSource"):
                self.whole(data)

    @pytest.mark.parametrize("shuffle", [False, True])
    def test_a_view_is_read_in_place(self, shuffle):
        windows = sliding_window_view(np.arange(80_000, dtype="float32"), 256)  # 81 MB as a copy
        self.whole(X)  # so that the framework has started
        tracemalloc.start()
        try:
            x = host(kgs.ArraySource(windows, batch_size=8, shuffle=shuffle, device="cpu").at(1))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 8e6
        np.testing.assert_array_equal(x, x[:, :1] + np.arange(256))

    @pytest.mark.parametrize(
        ("y", "message"),
        [
            (lambda: [[1, 2], [3]], "a list whose rows differ in length"),
            (lambda: pandas().DataFrame({"pet": ["cat", "dog"]}), "a table whose column 'pet'"),
            (
                lambda: pandas().DataFrame({"age": [1, None]}, dtype="Int64"),
                "a table whose column 'age' has missing values",
            ),
            (lambda: sparse.eye(2, format="csr"), r"a sparse array \(csr_matrix\)"),
        ],
    )
    def test_what_cannot_be_read_is_named(self, y, message):
        with pytest.raises(TypeError, match=f"`y` is {message}"):
            self.whole((X[:2], y()))


@pytest.mark.once
@every_source
@pytest.mark.parametrize(
    ("data", "message"),
    [(np.ma.masked_equal(X, 7), "masked array.*filled"), (sparse.csr_array(X), "sparse array")],
    ids=["masked", "sparse"],
)
def test_cells_with_no_value_are_refused(cls, data, message):
    with pytest.raises(TypeError, match=message):
        list(GIVEN[cls.__name__](data))


@pytest.mark.once
def test_a_masked_array_is_refused_wherever_it_comes_in():
    masked = np.ma.masked_equal(X, 7)
    with pytest.raises(TypeError, match=r"`y\['depth'\]` is a masked array"):
        on_cpu(lambda batch: (X, {"depth": masked})).at(0)
    with pytest.raises(TypeError, match="masked array"):
        on_cpu(lambda batch: batch.resident(masked)).at(0)
    with pytest.raises(TypeError, match="masked array"):
        kgs.SampleSource(lambda item, rng: masked[2, 1], batch_size=1).at(0)
    with pytest.raises(TypeError, match="masked array"):
        kgs.ArraySource([list(row) for row in masked], batch_size=1, shuffle=False)


def test_the_backends_own_sparse_tensors_are_refused():
    if BACKEND == "torch":
        tensor = keras.ops.convert_to_tensor(X).to_sparse()
    else:
        tensor = keras.ops.one_hot([0, 1], 3, sparse=True)
    with pytest.raises(TypeError, match="`x` is a sparse array"):
        kgs.ArraySource(tensor, batch_size=1, shuffle=False)
