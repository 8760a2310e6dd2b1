"""A CPU source needs `numba.cuda` only for the user's own kernels."""

import keras
import pytest

import keras_gpu_sources as kgs
from tests import processes

pytestmark = pytest.mark.slow

CODE = """
import sys
sys.modules["numba.cuda"] = None  # so that importing it fails
import keras, keras_gpu_sources as kgs
source = kgs.DeviceSource(lambda batch: batch.normal(3), batch_size=3, seed=1, device="cpu")
print(keras.ops.convert_to_numpy(source.at(0)).tolist())
"""


@pytest.mark.once
def test_the_packages_own_kernels_draw_the_same_numbers():
    source = kgs.DeviceSource(lambda batch: batch.normal(3), batch_size=3, seed=1, device="cpu")
    expected = keras.ops.convert_to_numpy(source.at(0)).tolist()
    assert processes.run("-c", CODE, **processes.ANY_BACKEND).strip() == str(expected)
