"""`batch.asarray`, `batch.astensor` and `batch.device`. tests/gpu has their order on a GPU."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.sources.helpers import host, on_cpu

VALUES = np.arange(12).reshape(4, 3)


def within(work):
    """What `work(batch)` gives, as a routine's first step."""
    results = []
    on_cpu(lambda batch: (results.append(work(batch)), batch.zeros(4))[1]).at(0)
    return results[0]


def teacher():
    dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(2.0))
    return keras.Sequential([keras.Input((3,)), dense])


@pytest.mark.colab
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "uint8", "bool"])
def test_there_and_back(dtype):
    tensor = keras.ops.transpose(keras.ops.cast(VALUES, dtype))

    def work(batch):
        array = batch.asarray(tensor)
        assert type(array) is np.ndarray
        assert (array.dtype.name, array.flags.c_contiguous) == (dtype, True)
        back = batch.astensor(array)
        array[...] = 0  # which must reach neither tensor
        return back

    back = within(work)
    assert keras.backend.standardize_dtype(back.dtype) == dtype
    for each in (back, tensor):
        expected = VALUES.T.astype(bool if dtype == "bool" else int)
        np.testing.assert_array_equal(host(keras.ops.cast(each, "float32")), expected)


def test_variables_scalars_lists_and_the_devices_own_arrays():
    def work(batch):
        assert batch.device == "cpu"
        assert batch.asarray(VALUES) is VALUES
        assert batch.asarray(teacher().weights[0]).tolist() == [[2], [2], [2]]
        assert batch.asarray(keras.ops.sum(keras.ops.ones(5))).tolist() == 5
        assert host(batch.astensor(np.float32(5))).tolist() == 5
        assert host(batch.astensor(batch.empty((4, 0)))).shape == (4, 0)
        return batch.asarray([[1, 2.5]]).tolist()

    assert within(work) == [[1, 2.5]]


@pytest.mark.parametrize("group", [list, tuple, lambda x: dict(enumerate(x)), str])
def test_several_outputs_are_not_stacked(group):
    with pytest.raises(TypeError, match=r"one tensor or array.*call it on each"):
        within(lambda batch: batch.asarray(group([keras.ops.ones(2), keras.ops.ones(2)])))


def test_a_routine_labels_its_batch_with_a_model():
    model = teacher()

    def routine(batch):
        x = batch.normal((batch.size, 3))
        y = batch.asarray(model(batch.astensor(x)))
        y += 1
        return x, y

    source = kgs.DeviceSource(routine, batch_size=8, num_batches=5)
    assert "No fault" in str(kgs.check(source))
    for x, y in map(host, source):
        np.testing.assert_allclose(y, 2 * x.sum(1, keepdims=True) + 1, atol=1e-5)


def test_a_tensor_is_a_distributions_parameter():
    counts = within(lambda batch: batch.binomial((4, 3), 9, keras.ops.ones((4, 1))).tolist())
    assert counts == [[9] * 3] * 4


def test_a_kept_batch_is_refused():
    batch = within(lambda batch: batch)
    for use in (
        lambda: batch.device,
        lambda: batch.asarray(VALUES),
        lambda: batch.astensor(VALUES),
    ):
        with pytest.raises(RuntimeError, match="after its routine returned"):
            use()
