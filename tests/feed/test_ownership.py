"""Which arrays are copied, and that no batch changes under whoever holds it."""

import gc
import tracemalloc
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.helpers import BACKEND, address, compiled, host, identity, on_cpu, stamp


@pytest.mark.colab
def test_an_array_of_this_call_is_not_copied():
    made = []

    def routine(batch):
        x, y = batch.zeros((4, 6)), batch.zeros(4, "uint8")
        made.extend([x.ctypes.data, y.ctypes.data])
        return x.reshape(4, 2, 3), y

    assert [address(tensor) for tensor in on_cpu(routine).at(0)] == made


def refilling():
    own = np.empty((4, 1), "float32")

    def routine(batch):
        own[:] = batch.step
        return own

    return routine


def keeping(view=lambda array: array):
    kept = []

    def routine(batch):
        fresh = batch.zeros((batch.size, 1))
        if not kept:
            kept.append(view(fresh))
        kept[0][:] = batch.step
        return fresh if batch.step == 0 else kept[0].reshape(-1, 1)

    return routine


@pytest.mark.colab
@pytest.mark.parametrize(
    "routine",
    [refilling(), keeping(), keeping(lambda array: array[:, 0]), lambda batch: stamp(batch)[0]],
    ids=["own buffer", "keeps its array", "keeps a view", "pooled"],
)
def test_predict_returns_each_steps_own_values(routine):
    predicted = identity().predict(on_cpu(routine, num_batches=30, prefetch=3), verbose=0)
    np.testing.assert_array_equal(predicted[:, 0], np.repeat(np.arange(30), 4))


@pytest.mark.colab
@settings(max_examples=40)
@given(
    st.integers(0, 3),
    st.lists(st.tuples(st.sampled_from([1, 3, 200, 201]), st.integers(0, 25)), max_size=40),
)
def test_a_kept_batch_never_changes(prefetch, plan):
    """Each step has a width, and a number of steps for which the user keeps it."""

    def routine(batch):
        batch.empty((batch.size, plan[batch.step][0]))[:] = -1  # scratch that is dropped at once
        x = batch.empty((batch.size, plan[batch.step][0]))
        x[:] = batch.step
        return x

    kept = {}
    batches = on_cpu(routine, num_batches=len(plan), prefetch=prefetch) if plan else []
    for step, x in enumerate(batches):
        kept[step] = x
        for earlier, tensor in list(kept.items()):
            np.testing.assert_array_equal(host(tensor), np.full((4, plan[earlier][0]), earlier))
            if earlier + plan[earlier][1] <= step:
                del kept[earlier]


def test_buffers_are_reused():
    addresses = {address(x) for x, _ in on_cpu(stamp, num_batches=500)}
    assert len(addresses) < 60


def test_a_list_of_the_whole_source_outlives_it():
    batches = list(on_cpu(stamp, num_batches=200, prefetch=1))
    gc.collect()
    list(on_cpu(stamp, num_batches=200))
    assert [host(x)[0, 0] for x, _ in batches] == list(range(200))


@pytest.mark.parametrize("each", [1, 4])
def test_a_slow_model_reads_the_same_input_first_and_last(each):
    class Slow(keras.layers.Layer):
        def call(self, x):
            work = x[:, :1] * keras.ops.ones((1, 256))
            for _ in range(6 if BACKEND == "jax" else 1):  # only JAX's CPU lets Python run ahead
                work = keras.ops.matmul(work, keras.ops.eye(256))
            return keras.ops.concatenate([x[:, :1], work[:, :1], x[:, 1:] + 0 * work[:, :1]], 1)

    def routine(batch):
        x = batch.empty((batch.size, 2))
        x[:] = batch.step
        return x

    model = compiled(keras.Sequential([keras.Input((2,)), Slow()]), steps_per_execution=each)
    predicted = model.predict(on_cpu(routine, 256, num_batches=40, prefetch=1), verbose=0)
    np.testing.assert_array_equal(predicted.T, [np.repeat(np.arange(40), 256)] * 3)


@pytest.fixture
def traced_mib():
    """The memory that NumPy and Python hold, which includes the CPU's pool."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()


@pytest.mark.slow
def test_memory_is_flat_over_2000_steps_of_4_mib(traced_mib):
    at_step = {}

    def routine(batch):
        at_step[batch.step] = traced_mib()
        return (batch.empty if batch.step else batch.zeros)((1024, 1024))

    for x in on_cpu(routine, num_batches=2001):
        _ = x[:1] + 1
    assert at_step[2000] - at_step[100] < 4 * 4


def test_shapes_that_vary_do_not_leak(traced_mib):
    def routine(batch):
        return (batch.empty if batch.step else batch.zeros)(
            (batch.size, int(2 ** (10 + batch.step % 101 / 10)))
        )  # up to 16 MiB

    most = max(traced_mib() for _ in on_cpu(routine, num_batches=400))
    assert most < 400  # 400 steps make 1,000 MiB


def test_memory_goes_with_the_source(traced_mib):
    source = on_cpu(
        lambda batch: (batch.empty if batch.step else batch.zeros)((1024, 2048)),
        num_batches=20,
        prefetch=0,
    )
    for _ in source:
        pass
    assert traced_mib() > 8
    del source, _
    on_cpu(stamp).at(0)
    on_cpu(stamp).at(0)
    assert traced_mib() < 8


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.arange(6, dtype="float32").reshape(2, 3).T, [[0, 3], [1, 4], [2, 5]]),
        (np.arange(4, dtype="float32")[::-1], [3, 2, 1, 0]),
        (np.arange(9, dtype="float32")[1:], [1, 2, 3, 4, 5, 6, 7, 8]),
        (np.arange(3, dtype=">f4"), [0, 1, 2]),
        (np.broadcast_to(np.float32(7), (2,)), [7, 7]),
        (np.zeros((0, 3), "float32"), []),
        (np.float32(5), 5),
    ],
    ids=["transposed", "reversed", "unaligned", "big-endian", "read-only", "empty", "scalar"],
)
def test_any_layout_arrives_right(array, expected):
    assert host(on_cpu(lambda batch: array).at(0)).tolist() == expected


def test_views_of_a_pooled_array_arrive_right():
    def routine(batch):
        x = batch.empty((2, 3))
        x[:] = np.arange(6).reshape(2, 3)
        return {"t": x.T, "head": x[:1], "tail": x[1:], "whole": x, "again": x}

    result = {name: value.tolist() for name, value in host(on_cpu(routine).at(0)).items()}
    whole = [[0, 1, 2], [3, 4, 5]]
    assert result == {
        "t": [[0, 3], [1, 4], [2, 5]],
        "head": whole[:1],
        "tail": whole[1:],
        "whole": whole,
        "again": whole,
    }


def test_other_libraries_arrays_are_copied_in():
    class OnlyDLPack:
        array = np.float32([4, 5])

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    with keras.device("cpu"):
        tensor = keras.ops.arange(3, dtype="float32")
    x, y = on_cpu(lambda batch: (tensor, OnlyDLPack())).at(0)
    OnlyDLPack.array[:] = 0
    assert (host(x).tolist(), host(y).tolist()) == ([0, 1, 2], [4, 5])


@pytest.mark.colab
@pytest.mark.parametrize(
    "dtype", ["int32", "int64", "uint8", "bool", "float16", "bfloat16", "float64", "complex64"]
)
def test_dtypes_arrive_intact_or_narrowing_is_reported_once(dtype):
    def routine(batch):
        labels = batch.empty(3, dtype)
        labels[:] = np.arange(3).astype(dtype)
        return labels

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(on_cpu(routine, num_batches=3))
    is_narrowed = BACKEND == "jax" and dtype in ("int64", "float64")
    loses_digits = is_narrowed and dtype == "float64"
    assert sum("narrowed" in str(warning.message) for warning in caught) == loses_digits
    for labels in batches:
        arrived = keras.backend.standardize_dtype(labels.dtype)
        assert arrived == (dtype.replace("64", "32") if is_narrowed else dtype)
        assert host(labels).tolist() == ([False, True, True] if dtype == "bool" else [0, 1, 2])


def test_the_structure_is_kept():
    def routine(batch):
        a = batch.zeros(4)
        return [{"z": a, "a": (a, None)}, [a]]

    result = on_cpu(routine).at(0)
    assert keras.tree.map_structure(lambda leaf: leaf is not None, result) == [
        {"z": True, "a": (True, False)},
        [True],
    ]
    assert list(result[0]) == ["z", "a"]
