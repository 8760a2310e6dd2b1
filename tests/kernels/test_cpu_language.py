"""What a Numba kernel can use on the CPU, and that it means there what it means on a GPU."""

import math
import os
import pickle
import subprocess
import sys
import types

import numba
import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda import grid, threadIdx
from numba.extending import register_jitable

from keras_gpu_sources.kernels.launch import launch
from tests.kernels import portable_kernels

pytestmark = [pytest.mark.once, pytest.mark.colab]

ALL_LANES = 0xFFFFFFFF


def run_once(kernel, *args):
    launch(kernel, args, rows=1, block=1)
    return args[0]


@pytest.fixture(scope="module")
def simulated():
    command = [sys.executable, portable_kernels.__file__]
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    return pickle.loads(subprocess.check_output(command, env=environment, timeout=120))


@pytest.mark.parametrize("name", portable_kernels.launches())
def test_agrees_with_numbas_simulator(name, simulated):
    kernel, args, grid, block, shared_memory = portable_kernels.launches()[name]
    launch(kernel, args, rows=1, grid=grid, block=block, shared_memory=shared_memory)
    for actual, expected in zip(args, simulated[name], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_cuda_is_found_however_it_was_imported():
    library = types.ModuleType("library")
    library.lane = cuda.jit(lambda: cuda.laneid + cuda.warpsize, device=True)
    twice = numba.njit(lambda value: 2 * value)
    thrice = register_jitable(lambda value: 3 * value)

    @cuda.jit
    def kernel(out):
        def inner():
            return numba.cuda.blockIdx.x

        row = out[grid(1)]
        row[0], row[1], row[2] = threadIdx.x, inner(), library.lane()
        row[3] = twice(grid(1)) + thrice(1)

    out = np.zeros((80, 4), np.int64)
    launch(kernel, (out,), rows=80, block=40)
    i = np.arange(80)
    np.testing.assert_array_equal(out.T, [i % 40, i // 40, i % 40 % 32 + 32, 2 * i + 3])


def test_a_kernel_needs_no_source_file():
    scope = {"cuda": cuda}
    exec(
        "@cuda.jit\n"
        "def swap(x):\n"
        "    mine = x[cuda.threadIdx.x]\n"
        "    cuda.syncthreads()\n"
        "    x[1 - cuda.threadIdx.x] = mine\n",
        scope,
    )
    x = np.array([1, 2])
    launch(scope["swap"], (x,), rows=2, block=2)
    assert x.tolist() == [2, 1]


def test_arithmetic_is_cudas_and_not_pythons():
    @cuda.jit
    def kernel(out, zero, nan, huge):
        rows = (
            (1 / zero, 0 / zero, math.sqrt(zero - 1), math.log(zero)),
            (max(nan, 1.0), max(1.0, nan), min(nan, 1.0), min(1.0, nan)),
            (math.floor(huge), math.ceil(-huge), math.trunc(huge), math.floor(nan)),
            (math.fmod(-7, 4.0), math.remainder(7, 4.0), math.log2(8), float(max(3, 4))),
            math.modf(zero - 2.5) + math.modf(huge),
        )
        for i in range(20):  # Numba 0.61 takes a minute to compile assignments to slices
            out[i] = rows[i // 4][i % 4]

    np.testing.assert_array_equal(
        run_once(kernel, np.zeros(20), 0.0, math.nan, 1e30).reshape(5, 4),
        [
            [np.inf, np.nan, np.nan, -np.inf],
            [1, 1, 1, 1],
            [1e30, -1e30, 1e30, np.nan],
            [-3, -1, 3, 4],
            [-0.5, -2, 0, 1e30],
        ],
    )


def test_float32_stays_float32():
    @cuda.jit
    def kernel(out, x, one):
        # In float32, adding 1 to 2**26 changes nothing.
        out[0] = math.floor(x) + one - x
        out[1] = math.fabs(x) + one - x
        out[2] = max(x, one) + one - x
        out[3] = x**1 + one - x
        out[4] = math.pow(x, np.int32(1)) + one - x
        out[5] = cuda.fma(x, one, one) - x
        out[6] = x + 1.0 - x

    out = run_once(kernel, np.full(7, np.nan), np.float32(2**26), np.float32(1))
    assert out.tolist() == [0, 0, 0, 0, 0, 0, 1]


def test_barriers_keep_iterators_and_default_arguments_intact():
    @cuda.jit(device=True)
    def passed_on(value, scale=None):
        mailbox = cuda.shared.array(2, np.int64)
        mailbox[threadIdx.x] = value
        cuda.syncthreads()
        value = mailbox[1 - threadIdx.x]
        cuda.syncthreads()
        if scale is None:
            return value
        return value * scale

    @cuda.jit
    def kernel(out, table):
        for i, value in enumerate(table[threadIdx.x]):
            out[threadIdx.x, i] = passed_on(value) + passed_on(value, scale=10)

    out = np.zeros((2, 3), np.int64)
    launch(kernel, (out, np.arange(6).reshape(2, 3)), rows=2, block=2)
    assert out.tolist() == [[33, 44, 55], [0, 11, 22]]


def test_integer_and_selection_intrinsics():
    @cuda.jit
    def kernel(out, x):
        out[0], out[1], out[2], out[3] = cuda.popc(x), cuda.clz(x), cuda.ffs(x), cuda.brev(x)
        out[4], out[5] = cuda.ffs(np.uint32(0)), cuda.selp(x > 99, 1, 2)
        out[6] = cuda.cbrt(float32(27))
        cuda.threadfence()

    out = run_once(kernel, np.zeros(7), np.uint32(0b101100))
    assert out.tolist() == [3, 26, 3, 0b001101 << 26, 0, 2, pytest.approx(3)]


def test_tuples_records_and_strided_arrays_as_arguments():
    @cuda.jit
    def kernel(out, pair, records, flag):
        for i in range(len(out)):
            out[i] = pair[0][i] * pair[1] + records[i].mass * flag

    out, values = np.zeros(6), np.arange(3.0)[::-1]
    values.flags.writeable = False
    run_once(kernel, out[::2], (values, 10), np.ones(3, [("mass", "f4")]), True)
    assert out.tolist() == [21, 0, 11, 0, 1, 0]


def test_each_argument_type_gets_its_own_code():
    @cuda.jit
    def store(out, value):
        out[0] = value

    assert run_once(store, np.zeros(1), 3)[0] == 3
    assert run_once(store, np.zeros(1), 0.5)[0] == 0.5
    assert run_once(store, np.zeros(1), 2**63)[0] == 2.0**63
    assert run_once(store, np.zeros(1, np.float32), 0.5)[0] == 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint64])
def test_atomics_lose_nothing_between_cores(dtype):
    @cuda.jit
    def kernel(table, tickets):
        i = cuda.grid(1)
        tickets[i] = cuda.atomic.add(table, (0, 0), 1)
        cuda.atomic.sub(table, (0, 1), 1)
        cuda.atomic.max(table, (1, 0), i * 7919 % len(tickets))
        cuda.atomic.min(table, (1, -1), 5 + i * 7919 % len(tickets))

    n = 2**18
    table, tickets = np.array([[0, n], [0, n]], dtype), np.zeros(n, dtype)
    launch(kernel, (table, tickets), rows=n)
    assert table.tolist() == [[n, 0], [n - 1, 5]]
    np.testing.assert_array_equal(np.sort(tickets), np.arange(n))


def test_the_other_atomics():
    @cuda.jit
    def kernel(old, x, real):
        old[0] = cuda.atomic.compare_and_swap(x, 12, 1)
        old[1] = cuda.atomic.cas(x, 1, 99, 1)
        old[2] = cuda.atomic.and_(x, 2, 10)
        old[3] = cuda.atomic.or_(x, 3, 10)
        old[4] = cuda.atomic.xor(x, 4, 10)
        old[5] = cuda.atomic.exch(x, 5, 10)
        old[6], old[7] = cuda.atomic.inc(x, 6, 12), cuda.atomic.inc(x, 7, 13)
        old[8], old[9] = cuda.atomic.dec(x, 8, 11), cuda.atomic.dec(x, 9, 12)
        cuda.atomic.max(real, 0, 1)
        cuda.atomic.nanmax(real, 1, 1)
        cuda.atomic.nanmin(real, 2, math.nan)

    x, real = np.full(10, 12, np.uint32), np.array([np.nan, np.nan, 2])
    assert run_once(kernel, np.zeros(10), x, real).tolist() == [12] * 10
    assert x.tolist() == [1, 12, 8, 14, 6, 10, 0, 13, 11, 11]
    np.testing.assert_array_equal(real, [np.nan, 1, 2])


def test_block_votes_leave_out_threads_that_have_exited():
    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        if i >= len(out):
            return
        out[i, 0] = cuda.syncthreads_count(i % 2)
        out[i, 1] = cuda.syncthreads_and(i < 64)
        out[i, 2] = cuda.syncthreads_or(i == 70)

    out = np.zeros((74, 3), np.int32)
    launch(kernel, (out,), rows=74, block=64)
    assert out.tolist() == [[32, 1, 0]] * 64 + [[5, 0, 1]] * 10


def test_warp_shuffles_and_votes():
    @cuda.jit
    def kernel(out):
        i = cuda.threadIdx.x + 8 * cuda.threadIdx.y
        if cuda.laneid < 4:
            # The other lanes are already waiting at the next shuffle.
            out[0, i] = cuda.shfl_xor_sync(0xF, i, 1)
        out[1, i] = cuda.shfl_down_sync(ALL_LANES, float32(i), 3)
        out[2, i] = cuda.shfl_up_sync(ALL_LANES, i, 2)
        if cuda.laneid >= 8:
            return
        out[3, i] = cuda.ballot_sync(ALL_LANES, i % 2)
        out[4, i] = cuda.all_sync(0xFF, i < 32) + 2 * cuda.any_sync(0xFF, i == 35)

    out = np.zeros((5, 64), np.int64)
    launch(kernel, (out,), rows=1, grid=1, block=(8, 8))
    i = np.arange(64)
    lane = i % 32
    expected = [
        np.where(lane < 4, i ^ 1, 0),
        np.where(lane < 29, i + 3, i),
        np.where(lane >= 2, i - 2, i),
        np.where(lane < 8, 0b10101010, 0),
        np.where(lane < 8, 1 + i // 32, 0),
    ]
    np.testing.assert_array_equal(out, expected)


def test_shared_memory_is_private_to_a_block_and_starts_as_nan():
    @cuda.jit
    def kernel(out):
        fixed, dynamic = cuda.shared.array(1, float32), cuda.shared.array(0, float32)
        block = cuda.blockIdx.x
        out[block, :2] = fixed[0], dynamic[2]
        fixed[0], dynamic[0], dynamic[1], dynamic[2] = block, -1, -1, -1
        out[block, 2] = fixed[0]

    out = np.zeros((50, 3), np.float32)
    launch(kernel, (out,), rows=50, block=1, shared_memory=12)
    assert np.isnan(out[:, :2]).all()
    np.testing.assert_array_equal(out[:, 2], np.arange(50))
