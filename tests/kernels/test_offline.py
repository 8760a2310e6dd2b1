"""Compiling for a GPU with no driver."""

import math
import re

import numpy as np
import pytest
from numba import cuda, float32
from numba.extending import overload

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.gpu import offline
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key
from tests.kernels import shipped
from tests.kernels.random_kernels import all_functions, all_functions_in_c, outputs

pytestmark = [pytest.mark.cuda_extra, pytest.mark.once]

ARCHITECTURES = [(7, 5), (8, 0), (9, 0)]


@pytest.fixture(autouse=True, scope="module")
def cuda_extra():
    if not offline.available():
        pytest.skip("needs the cu12 or cu13 extra")


@pytest.fixture(scope="module")
def launches():
    return shipped.launches()


def test_the_scan_finds_kernels_in_each_folder():
    folders = {label.partition("/")[0] for label in shipped.declared()}
    assert folders == {"keras_gpu_sources", "examples", "benchmarks"}


@pytest.mark.parametrize("label", shipped.declared())
def test_every_shipped_kernel_compiles_with_no_spills(launches, label):
    assert label in launches, "launch it from a routine `f(batch)`, or list it in shipped.py"
    for kernel, args in launches[label]:
        for major, minor in ARCHITECTURES:
            compiled = offline.compile_for_gpu(kernel, args, (major, minor))
            assert f".target sm_{major}{minor}" in compiled.ptx
            assert compiled.registers > 0
            assert compiled.spill_bytes == 0


def test_spills_are_reported():
    code = """__global__ void __launch_bounds__(1024, 1) crowded(float* x, int n) {
      float v[100];
      x += 100 * threadIdx.x;
      _Pragma("unroll") for (int i = 0; i < 100; ++i) v[i] = x[i];
      while (n--) { _Pragma("unroll") for (int i = 0; i < 100; ++i) v[i] *= v[(i + 7) % 100]; }
      _Pragma("unroll") for (int i = 0; i < 100; ++i) x[i] = v[i];
    }"""
    compiled = offline.compile_for_gpu(kgs.CudaKernel(code, "crowded"), ())
    assert compiled.registers <= 64
    assert compiled.spill_bytes > 0


@pytest.mark.parametrize("kernel", [all_functions, all_functions_in_c], ids=["numba", "c"])
def test_the_random_functions_hold_no_float64_and_nothing_inexact(kernel):
    args = (*outputs(1, 1).values(), 1, 1, 0, make_key(0, 0, 0, 0))
    ptx = offline.compile_for_gpu(kernel, args).ptx
    assert "fma.rn" in ptx
    assert not re.search(r"\.f64|\.approx|\b(div|sqrt)\.\S*f32", ptx)


def test_float64_shows_in_the_ptx():
    @cuda.jit
    def widened(x):
        x[0] = math.sqrt(x[0] * 0.3)

    assert ".f64" in offline.compile_for_gpu(widened, (np.zeros(1, np.float32),)).ptx


def test_a_read_only_array_is_an_ordinary_one_on_a_gpu():
    @cuda.jit
    def store(x):
        x[0] = float32(1)

    x = np.zeros(1, np.float32)
    x.flags.writeable = False
    assert "st.global" in offline.compile_for_gpu(store, (x,)).ptx


def test_a_kernel_that_needs_numbas_own_helper_library_links():
    @cuda.jit
    def folded(x):
        x.reshape((2, len(x) // 2))[1, 0] = 1

    x = np.zeros(4)
    launch(folded, (x,), rows=1)
    assert x.tolist() == [0, 0, 1, 0]
    assert offline.compile_for_gpu(folded, (x,)).registers > 0


def one():
    raise NotImplementedError


overload(one, target="cpu")(lambda: lambda: 1)


@cuda.jit
def uses_a_cpu_overload(x):
    x[0] = one()


@pytest.mark.parametrize(
    "kernel",
    [
        uses_a_cpu_overload,
        kgs.CudaKernel("__global__ void uses_libc(double* x) { *x = drand48() + 1; }", "uses_libc"),
    ],
)
def test_a_kernel_that_runs_only_on_the_cpu_is_named(kernel):
    x = np.zeros(1)
    launch(kernel, (x,), rows=1, block=1)
    assert x[0] >= 1
    with pytest.raises(offline.CompileError, match=r"`uses_\w+` would not compile for a GPU"):
        offline.compile_for_gpu(kernel, (x,))


def test_a_raw_kernel_with_cudas_headers_compiles_and_one_without_runs_on_the_cpu():
    import cupy

    code = """#include <cuda_fp16.h>
    #include <cupy/complex.cuh>
    extern "C" __global__ void narrow(__half* x, complex<float> z) { *x = __float2half(abs(z)); }"""
    assert "f16" in offline.compile_for_gpu(cupy.RawKernel(code, "narrow"), ()).ptx

    x = np.zeros(1, np.float32)
    kernel = cupy.RawKernel('extern "C" __global__ void put(float* x, float a) { *x = a; }', "put")
    launch(kernel, (x, 0.5), rows=1, block=1)
    assert x[0] == 0.5
