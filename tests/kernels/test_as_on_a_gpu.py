"""The CPU runs what a GPU would, or says that it does not. tests/gpu has the GPU's side."""

import random
import warnings

import numba
import numpy as np
import pytest
from numba import cuda
from numba.extending import overload
from numpy.random import standard_normal

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from tests.kernels import c_kernels, overloaded

pytestmark = [pytest.mark.once, pytest.mark.colab]


def test_the_overload_that_a_gpu_takes():
    out = np.zeros(3)
    with warnings.catch_warnings(action="error", category=UserWarning):
        launch(overloaded.choices, (out,), rows=1, block=1)
    assert out.tolist() == overloaded.ON_A_GPU


def test_an_overload_that_only_a_gpu_can_run_gives_way_with_a_warning():
    def lanes():
        raise NotImplementedError

    overload(lanes, target="cuda")(lambda: lambda: cuda.cg.this_grid().sync())
    overload(lanes, target="cpu")(lambda: lambda: 7)

    @cuda.jit
    def kernel(out):
        out[0] = lanes()

    out = np.zeros(1)
    with pytest.warns(UserWarning, match="cannot run the overload of `lanes`"):
        launch(kernel, (out,), rows=1, block=1)
    assert out[0] == 7


def test_rounding_to_digits_is_done_in_float64():
    @cuda.jit
    def rounded(x):
        x[0] = round(x[0], 3)

    x = np.float32([0.3425])  # which is 0.342500001...
    launch(rounded, (x,), rows=1, block=1)
    assert x[0] == np.float32(0.343)


def test_vectors_are_aligned_as_in_cuda():
    out = np.zeros((len(c_kernels.ALIGNMENTS), 2), np.int32)
    launch(c_kernels.layouts, (out,), rows=1, block=1)
    sizes = {"char": 1, "short": 2, "int": 4, "float": 4, "longlong": 8, "double": 8}
    assert out.tolist() == [
        [alignment, alignment + sizes[name[:-1]] * int(name[-1])]
        for name, alignment in c_kernels.ALIGNMENTS.items()
    ]


def test_a_struct_that_holds_a_vector_is_read_rightly():
    code = """struct P { float m; float4 v; };
    __global__ void read(float* out, P* p) { out[0] = p[1].m; out[1] = p[1].v.y; }"""
    layout = {"names": ["m", "v"], "formats": ["f4", "4f4"], "offsets": [0, 16], "itemsize": 32}
    records, out = np.array([(1, [2, 3, 4, 5]), (6, [7, 8, 9, 10])], layout), np.zeros(2, "f4")
    launch(kgs.CudaKernel(code, "read"), (out, records), rows=1, block=1)
    assert out.tolist() == [6, 8]


def source_of(kernel, *rest, shape=(8, 64), **options):
    def routine(batch):
        x = batch.zeros(shape)
        batch.launch(kernel, x, *rest, **options)
        return x, batch.uniform(batch.size)

    return kgs.DeviceSource(routine, batch_size=shape[0], num_batches=2, device="cpu")


def assert_refused(source, message):
    with pytest.raises(ValueError, match=message):
        source.at(0)
    with pytest.raises(kgs.CheckError, match=message):
        kgs.check(source)


def assert_no_complaint(source):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        kgs.check(source)


@numba.njit
def through_a_helper():
    return np.random.rand()


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda: np.random.poisson(3.0), "np.random.poisson"),
        (lambda: random.random(), "random.random"),
        (lambda: random.gauss(0.0, 1.0), "random.gauss"),
        (lambda: standard_normal(), "np.random.standard_normal"),
        (lambda: through_a_helper(), "np.random.rand"),
    ],
)
def test_a_generator_that_ignores_the_seed(draw, name):
    draw = cuda.jit(device=True)(draw)

    @cuda.jit
    def kernel(x):
        i = cuda.grid(1)
        if i < len(x):
            x[i, 0] = draw()

    assert_refused(source_of(kernel), f"`{name}`.*`kgs.random`")


@cuda.jit
def by_grid(x):
    i, j = cuda.grid(2)
    if i < x.shape[0] and j < x.shape[1]:
        x[i, j] = 1


@cuda.jit
def by_hand(x):
    i, j = cuda.grid(1), cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y
    if i < x.shape[0] and j < x.shape[1]:
        x[i, j] = 1


@cuda.jit
def strided(x):
    (first, start), (down, across) = cuda.grid(2), cuda.gridsize(2)
    for i in range(first, x.shape[0], down):
        for j in range(start, x.shape[1], across):
            x[i, j] = 1


@cuda.jit
def a_thread_a_cell(x):
    cell = cuda.grid(1)
    if cell < x.size:
        x[cell // x.shape[1], cell % x.shape[1]] = 1


TWO_KERNELS = """
#define COLUMN (blockIdx.y * blockDim.y + threadIdx.y)
__device__ int column() { return COLUMN; }
__global__ void in_c(float* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < 8) { if (column() < 64) x[64 * i + column()] = 1; }
}
template <int N> __global__ void by_rows(float* x) {
  if (threadIdx.x < 8) { for (int j = 0; j < N; j++) x[N * threadIdx.x + j] = 1; }
}"""
in_c = kgs.CudaKernel(TWO_KERNELS, "in_c")


@pytest.mark.parametrize("kernel", [by_grid, by_hand, in_c], ids=["grid", "by hand", "c"])
@pytest.mark.parametrize("options", [{}, {"block": (16, 16)}, {"grid": 1, "block": 8}], ids=str)
def test_a_launch_that_leaves_out_an_axis(kernel, options):
    assert_refused(source_of(kernel, **options), "reads its index along y")


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (by_grid, {"grid": (1, 4), "block": (8, 16)}),
        (by_grid, {"block": (8, 64)}),
        (by_grid, {"shape": (8, 1)}),
        (strided, {}),
        (kgs.CudaKernel(TWO_KERNELS, "by_rows<64>"), {}),
        (a_thread_a_cell, {"grid": 4}),
    ],
)
def test_a_launch_that_covers_the_work(kernel, options):
    source = source_of(kernel, **options)
    assert_no_complaint(source)
    assert np.all(np.asarray(source.at(0)[0]) == 1)


def test_check_finds_a_kernel_that_wants_a_thread_for_each_cell():
    with pytest.raises(kgs.CheckError, match=r"`a_thread_a_cell` writes more.*pass `grid`"):
        kgs.check(source_of(a_thread_a_cell))
