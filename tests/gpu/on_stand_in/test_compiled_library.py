"""The ctypes example's routine on a GPU. CuPy plays the few host lines that need nvcc."""

import types
from pathlib import Path

import cupy
import numpy as np

import keras_gpu_sources as kgs
from examples.compiled_library import train
from keras_gpu_sources.kernels.random.keys import make_seed


def test_raw_pointers_the_stream_and_the_seed_reach_the_kernel(model, monkeypatch):
    code = Path(train.__file__).with_name("series.cu").read_text()
    kernel = cupy.RawModule(code=code, name_expressions=["make_rows"]).get_function("make_rows")
    on_cpu = train.load_library(False)

    def simulate(series, coefficients, rows, length, seed, stream):
        args = *np.uint64([series, coefficients]), *np.int32([rows, length]), np.uint64(seed)
        protocol = types.SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        kernel((1,), (128,), args, stream=cupy.cuda.Stream.from_external(protocol))
        return 0

    monkeypatch.setattr(train, "load_library", lambda _: types.SimpleNamespace(simulate=simulate))
    source = kgs.DeviceSource(
        train.simulate, batch_size=8, num_batches=20, seed=4, device="cuda", isolated_stream=True
    )
    reads = model.to_numpy([x for x, _ in source])

    expected, coefficients = np.empty((8, train.LENGTH, 1), np.float32), np.empty(8, np.float32)
    for step, read in enumerate(reads):
        pointers = expected.ctypes.data, coefficients.ctypes.data
        on_cpu.simulate(*pointers, 8, train.LENGTH, make_seed(4, step, 0), None)
        np.testing.assert_allclose(read, expected, atol=1e-5)
