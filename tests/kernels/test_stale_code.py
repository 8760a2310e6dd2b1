"""What is kept of a compiled kernel never outlives a change, nor a damaged file."""

import os
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from tests import processes
from tests.kernels.editing import check_a_mended_device_function, check_an_edited_header

pytestmark = pytest.mark.once

LAUNCH = """
import numpy as np, keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
x = np.zeros(1, "float32")
launch(kgs.CudaKernel("__global__ void put(float* x) { *x = 7; }", "put"), (x,), rows=1, block=1)
print(x[0])
"""


@pytest.mark.slow
def test_a_library_that_was_cut_short_is_built_again(tmp_path):
    def run():
        return processes.run("-c", LAUNCH, XDG_CACHE_HOME=tmp_path, KERAS_GPU_SOURCES_WORKER=1)

    assert run() == "7.0\n"
    (library,) = Path(tmp_path).rglob("*.so")
    size = library.stat().st_size
    os.truncate(library, size // 2)
    assert run() == "7.0\n"
    assert library.stat().st_size == size


def test_an_edited_header(tmp_path):
    check_an_edited_header(tmp_path, "cpu")


@pytest.mark.colab
def test_a_mended_device_function():
    check_a_mended_device_function("cpu")


@pytest.mark.colab
def test_a_device_function_that_no_longer_uses_what_the_cpu_lacks():
    helper = cuda.jit(device=True)(lambda: cuda.cg.this_grid().sync())

    @cuda.jit
    def kernel(x):
        x[0] = helper()

    x = np.zeros(1)
    with pytest.raises(NotImplementedError, match="this_grid"):
        launch(kernel, (x,), rows=1, block=1)
    helper = cuda.jit(device=True)(lambda: cuda.syncthreads_count(1))
    launch(kernel, (x,), rows=1, block=5)
    assert x[0] == 5


def test_a_mended_header(tmp_path):
    (tmp_path / "value.h").write_text("const float value = ;")
    code = '#include "value.h"\n__global__ void put(float* x) { *x = value; }'
    kernel = kgs.CudaKernel(code, "put", options=[f"-I{tmp_path}"])

    def routine(batch):
        batch.launch(kernel, x := batch.empty(1), block=1)
        return x

    source = kgs.DeviceSource(routine, batch_size=1, device="cpu")
    with pytest.raises(TypeError, match="does not compile"):
        source.at(0)
    (tmp_path / "value.h").write_text("const float value = 3;")
    assert source.at(0)[0] == 3
