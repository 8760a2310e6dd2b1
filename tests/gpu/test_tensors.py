"""A routine that passes its arrays through the framework, whose stream is not its own."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.gpu import tensor_routines

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("wrong_steps", tensor_routines.ALL)
def test_there_and_back_in_the_right_order(model, wrong_steps):
    assert wrong_steps(model) == []


@pytest.mark.framework_kernels
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "bool"])
def test_dtypes_and_devices(framework, dtype):
    values = np.arange(8).reshape(4, 2) % 2
    tensor = keras.ops.cast(keras.ops.convert_to_tensor(values.astype("float32")), dtype)

    def routine(batch):
        array = batch.asarray(tensor)
        assert isinstance(array, batch.xp.ndarray)
        assert array.dtype.name == dtype
        back = batch.astensor(array)
        assert keras.backend.standardize_dtype(back.dtype) == dtype
        names.append(batch.device)
        return batch.asarray(keras.ops.cast(back, "float32"))

    names = []
    for device in ("cuda", "cpu"):
        made = kgs.DeviceSource(routine, batch_size=4, device=device).at(0)
        np.testing.assert_array_equal(framework.to_numpy(made), values)
    assert names == ["cuda:0", "cpu"]


@pytest.mark.framework_kernels
@pytest.mark.parametrize("compiled", [False, True])
def test_check_passes_a_routine_that_computes_with_tensors(framework, compiled):
    def routine(batch):
        x = batch.normal((batch.size, 3))
        return x, batch.asarray(keras.ops.maximum(batch.astensor(x), 0))

    source = kgs.DeviceSource(routine, batch_size=4, num_batches=3, compiled=compiled)
    assert "on cuda:0" in str(kgs.check(source))
    x, y = framework.to_numpy(source.at(1))
    np.testing.assert_array_equal(y, np.maximum(x, 0))
