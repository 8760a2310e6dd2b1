"""A user changes a kernel's parts and tries again, on either device."""

import keras
import pytest
from numba import cuda

import keras_gpu_sources as kgs


def source_of(get_kernel, device):
    def routine(batch):
        batch.launch(get_kernel(), x := batch.empty(1), block=1)
        return x

    return kgs.DeviceSource(routine, batch_size=1, device=device)


def value_of(source):
    return keras.ops.convert_to_numpy(source.at(0))[0]


def check_an_edited_header(folder, device):
    def make():
        code = '#include "outer.h"\n__global__ void put(float* x) { *x = VALUE; }'
        return kgs.CudaKernel(code, "put", options=["-I", str(folder)])

    (folder / "parts").mkdir()
    (folder / "outer.h").write_text('#include "parts/inner.h"')
    (folder / "parts/inner.h").write_text("#define VALUE 1")
    kernel = make()
    running = source_of(lambda: kernel, device)
    assert value_of(running) == 1

    (folder / "parts/inner.h").write_text("#define VALUE 2")
    assert value_of(source_of(lambda: kernel, device)) == 2
    assert value_of(running) == 1  # a run does not change half way
    kernel = make()
    assert value_of(running) == 2


def check_a_mended_device_function(device):
    helper = cuda.jit(device=True)(lambda: (1.0).no_such_thing)

    @cuda.jit
    def kernel(x):
        x[0] = helper()

    source = source_of(lambda: kernel, device)
    with pytest.raises(Exception, match="no_such_thing"):
        source.at(0)
    helper = cuda.jit(device=True)(lambda: 5.0)
    assert value_of(source) == 5
