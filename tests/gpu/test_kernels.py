"""A kernel gives on a GPU what it gives on the CPU."""

import functools
import gc
import json
import math
import os
import warnings
import weakref

import numba
import numpy as np
import pytest
from numba import cuda
from numba.cuda.random import xoroshiro128p_normal_float32, xoroshiro128p_uniform_float32
from numba.extending import register_jitable

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import fills
from keras_gpu_sources.kernels.random.keys import make_key
from tests import processes
from tests.kernels import (
    c_kernels,
    cached_project,
    declared,
    editing,
    overloaded,
    portable_kernels,
    rarer_kernels,
)
from tests.kernels.random_kernels import all_functions, all_functions_in_c, draw_all
from tests.stand_in import driver

pytestmark = pytest.mark.gpu

KEY = make_key(7, 3, 0, offset=2**40)


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy


@pytest.fixture
def stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield stream


@pytest.fixture
def on_both(cupy, stream):
    """Launches on each device, and returns pairs of the arrays as the GPU and the CPU left them."""

    def run(kernel, args, rows=1, **options):
        on_gpu = tuple(cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args)
        launch(kernel, on_gpu, rows=rows, stream=stream, **options)
        launch(kernel, args, rows=rows, **options)
        pairs = zip(on_gpu, args, strict=True)
        return [(theirs.get(), ours) for theirs, ours in pairs if isinstance(ours, np.ndarray)]

    return run


@pytest.mark.parametrize(
    "kernel",
    [
        all_functions,
        cuda.jit(all_functions.py_func, fastmath=True),
        all_functions_in_c,
        kgs.CudaKernel(all_functions_in_c.code, "all_functions", options=["--use_fast_math"]),
    ],
    ids=["numba", "numba fastmath", "c", "c fastmath"],
)
def test_random_numbers_have_the_same_bits(cupy, stream, kernel):
    on_gpu = draw_all(kernel, KEY, 200, 100, lane=3, xp=cupy, stream=stream)
    for name, expected in draw_all(all_functions, KEY, 200, 100, lane=3).items():
        assert on_gpu[name].get().tobytes() == expected.tobytes(), name


@pytest.mark.parametrize("fill", [fills.fill_uniform, fills.fill_normal])
def test_fills_have_the_same_bits(cupy, stream, fill):
    on_gpu, on_cpu = cupy.empty((50, 3, 7), np.float32), np.empty((50, 3, 7), np.float32)
    fill(on_gpu, KEY, functools.partial(launch, stream=stream))
    fill(on_cpu, KEY, launch)
    np.testing.assert_array_equal(on_gpu.get(), on_cpu)


def test_numbas_generator_gives_the_same_numbers(cupy, stream):
    @cuda.jit
    def draw(out, states):
        i = cuda.grid(1)
        if i < len(out):
            out[i, 0] = xoroshiro128p_uniform_float32(states, i)
            out[i, 1] = xoroshiro128p_normal_float32(states, i)

    def run(xp, stream):
        states, out = xp.empty(60, fills.RNG_STATE_DTYPE), xp.empty((60, 2), np.float32)
        fills.fill_rng_states(states, KEY, 2, functools.partial(launch, stream=stream))
        launch(draw, (out, states), rows=60, stream=stream)
        return out

    on_gpu, on_cpu = run(cupy, stream).get(), run(np, None)
    np.testing.assert_array_equal(on_gpu[:, 0], on_cpu[:, 0])
    np.testing.assert_allclose(on_gpu[:, 1], on_cpu[:, 1], atol=1e-5)


@pytest.mark.parametrize("name", portable_kernels.launches())
def test_numba_kernels_agree(on_both, name):
    kernel, args, grid, block, shared_memory = portable_kernels.launches()[name]
    for on_gpu, on_cpu in on_both(
        kernel, args, grid=grid, block=block, shared_memory=shared_memory
    ):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-12)


@pytest.mark.once
@pytest.mark.parametrize("name", rarer_kernels.launches())
def test_the_rarer_parts_of_numba_agree(on_both, name):
    if name == "halves" and driver.is_installed():
        pytest.skip("numba-cuda links in the operators of float16, and the stand-in makes no calls")
    kernel, args, block, _ = rarer_kernels.launches()[name]
    np.testing.assert_array_equal(*on_both(kernel, args, block=block)[0])


def test_the_corners_of_arithmetic_agree(on_both):
    @cuda.jit
    def corners(out, x, zero, nan):
        one = np.float32(1)
        out[0], out[1], out[2] = 1 / zero, math.sqrt(zero - 1), math.floor(1e30 + zero)
        out[3], out[4], out[5], out[6] = max(nan, 1.0), max(1.0, nan), min(nan, 1.0), min(1.0, nan)
        out[7], out[8], out[9] = math.floor(x) + one - x, x + 1.0 - x, max(x, one) + one - x
        out[10], out[11] = round(2.5 + zero), (int(zero) - 7) // 2

    args = (np.zeros(12), np.float32(2**26), 0.0, math.nan)
    np.testing.assert_array_equal(*on_both(corners, args, block=1)[0])


@pytest.mark.parametrize(
    ("kernel", "args", "options"),
    [
        (c_kernels.scalars, (np.zeros(8), *c_kernels.SCALARS), {"block": 1}),
        (c_kernels.maths, (np.zeros(14, np.float32), 0.3), {"block": 1}),
        (
            c_kernels.visit,
            (np.zeros(288, np.int32), np.zeros(3, np.int32), np.zeros(1, np.float32)),
            {"grid": (2, 3, 2), "block": (3, 2, 4)},
        ),
        (
            c_kernels.block_sum,
            (np.arange(192.0), np.zeros(3)),
            {"grid": 3, "block": 64, "shared_memory": 512},
        ),
        (c_kernels.turn, (np.arange(24, dtype=np.int32),), {"grid": 2, "block": (4, 3)}),
        (
            c_kernels.on_complex,
            (np.zeros(8, "c16"), np.complex64([0.5 - 2j]), np.complex128(1 + 3j)),
            {"block": 1},
        ),
        (
            c_kernels.odds,
            (np.zeros(4, "i4"), np.arange(6, dtype="i2").reshape(2, 3).T, 2**25 - 2),
            {"block": 1},
        ),
    ],
    ids=["scalars", "maths", "visit", "block_sum", "groups", "complex", "odds"],
)
def test_cuda_c_kernels_agree(on_both, kernel, args, options):
    args = tuple(x.copy("K") if isinstance(x, np.ndarray) else x for x in args)
    for on_gpu, on_cpu in on_both(kernel, args, **options):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-5)


@pytest.mark.parametrize("head", ["", "#include <kgs/random.cuh>\n"])
def test_a_raw_kernel_gets_its_declared_types(cupy, stream, on_both, head):
    code = 'extern "C" __global__ void put(float* x, float a, int n) { x[0] = a * n * SIGN; }'
    kernel = cupy.RawKernel(head + code, "put", options=("-DSIGN=-1",))
    assert on_both(kernel, (np.zeros(1, np.float32), 0.5, 3), block=1) == [(-1.5, -1.5)]

    x = cupy.zeros(4, np.float32)
    for args, message in [
        ((x, 0.5), "takes 3 arguments"),
        ((x.view(np.int32), 0.5, 3), "array of int32"),
        ((x[::2], 0.5, 3), "not contiguous"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            launch(kernel, args, rows=1, stream=stream)


def test_a_kernel_whose_types_cannot_be_read_needs_typed_scalars(cupy, stream):
    code = "template <class T> __global__ void put(T* x, T a) { x[0] = a; }"
    kernel = cupy.RawModule(code=code, name_expressions=["put<float>"]).get_function("put<float>")
    x = cupy.zeros(1, np.float32)
    with pytest.raises(TypeError, match="give each number a type"):
        launch(kernel, (x, 0.5), rows=1, stream=stream)
    launch(kernel, (x, np.float32(0.5)), rows=1, stream=stream)
    assert x.get() == 0.5


def test_a_raw_kernel_keeps_the_settings_that_it_needs_to_compile(cupy, stream):
    code = """#include <cuComplex.h>
    extern "C" __global__ void put(float* x, float a) { x[0] = complex<float>(0, a).imag(); }"""
    kernel, x = cupy.RawKernel(code, "put", translate_cucomplex=True), cupy.zeros(1, np.float32)
    launch(kernel, (x, np.float32(0.5)), rows=1, stream=stream)
    assert x.get() == 0.5


@pytest.mark.parametrize("raw", [False, True])
def test_a_compile_error_shows_the_users_line(cupy, stream, raw):
    code = 'extern "C" __global__ void typo() {\n  undeclared = 1;\n}'
    kernel = (cupy.RawKernel if raw else kgs.CudaKernel)(code, "typo")
    with pytest.raises(TypeError, match=r"(?s)`typo`.*\(2\).*undeclared = 1;"):
        launch(kernel, (), rows=1, stream=stream)


@pytest.mark.parametrize(
    ("kernel", "rest"), [(portable_kernels.reverse, ()), (c_kernels.maths, (0.3,))]
)
def test_a_host_array_is_refused(stream, kernel, rest):
    with pytest.raises(TypeError, match=r"batch\.resident"):
        launch(kernel, (np.zeros(14, np.float32), *rest), rows=1, stream=stream)


def test_a_first_launch_is_quiet_and_keeps_no_argument(cupy, stream):
    @cuda.jit
    def fresh(pair):
        pair[0][0] = abs(min(1, pair[1], 3))

    def launch_and_drop():
        x = cupy.zeros(1)
        launch(fresh, ((x, 2.0),), rows=1, stream=stream)
        assert x.get() == 1
        return weakref.ref(x)

    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert [launch_and_drop()() for _ in range(2)] == [None, None]
    finally:
        gc.enable()


def test_the_same_overloads_are_taken(on_both):
    ((on_gpu, on_cpu),) = on_both(overloaded.choices, (np.zeros(3),), block=1)
    assert on_gpu.tolist() == on_cpu.tolist() == overloaded.ON_A_GPU


def test_numba_cudas_own_overloads_run_on_the_cpu(on_both):
    from numba.cuda import extending

    def twice(x):
        raise NotImplementedError

    extending.overload(twice)(lambda x: lambda x: 2 * x)

    @extending.register_jitable
    def store(out, value):
        out[0] = value

    @cuda.jit
    def kernel(out):
        store(out, twice(4))

    assert on_both(kernel, (np.zeros(1),), block=1) == [(8, 8)]


@pytest.mark.once
def test_signatures_are_compiled_at_once_and_mean_the_same(cupy, stream, on_both, monkeypatch):
    monkeypatch.setattr(cuda, "jit", cuda.jit)  # so that it is put back
    kgs.allow_signatures()
    kernel, (out, table, *numbers) = declared.kernel(), declared.ARGS
    assert kernel.specialized
    on_gpu, on_cpu = on_both(kernel, (out.copy(), table, *numbers), block=1)[0]
    assert on_gpu.tolist() == on_cpu.tolist() == declared.EXPECTED
    declared.check_the_other_sign(lambda *launched: on_both(*launched, block=1)[0][0])
    with pytest.raises(TypeError, match="`declared` is declared for"):
        launch(kernel, (cupy.zeros(7), cupy.zeros(2), *numbers), rows=1, stream=stream)


@pytest.mark.once
def test_the_cache_sees_what_a_declared_function_was_compiled_with(
    cupy, stream, tmp_path, monkeypatch
):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))  # the decorator writes there
    cached_project.hide_extensions(monkeypatch)

    def result(scale):
        helper = cuda.jit("float64(float64)", device=True)(lambda x: scale * x)
        scale = 0  # too late for Numba

        @cuda.jit("void(float64[:], float32)", cache=True)
        def kernel(out, x):
            out[0] = helper(x)

        launch(kernel, (out := cupy.zeros(1), 0.5), rows=1, block=1, stream=stream)
        return out.item()

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not cached")
        assert [result(2), result(4)] == [1, 2]


@pytest.mark.once
@pytest.mark.parametrize("jit", [cuda.jit(device=True), numba.njit, register_jitable])
def test_the_cache_trusts_only_helpers_that_were_compiled_for_a_cached_kernel(
    cupy, stream, tmp_path, monkeypatch, jit
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached_project.hide_extensions(monkeypatch)

    def run(helper, x, cache=True):
        def kernel(out):
            out[0] = helper(x)

        launch(cuda.jit(cache=cache)(kernel), (cupy.zeros(1),), rows=1, block=1, stream=stream)

    scale = 2
    shared, other = jit(lambda x: scale * x), jit(lambda x: -x)
    run(shared, 1)
    run(shared, 0.5)
    scale = 3
    with pytest.warns(UserWarning, match="a value has changed since"):
        run(shared, 1)
    run(other, 1)
    run(other, 0.5, cache=False)
    with pytest.warns(UserWarning, match="was compiled earlier for code that is not cached"):
        run(other, 1.5)
    assert len(list(tmp_path.glob("*/numba/*"))) == 3


CACHED = """
import json, sys, warnings, cupy, numba, numpy as np
from keras_gpu_sources.compiled.call import gpu_entry, words
from keras_gpu_sources.kernels.launch import launch
from numba.cuda import dispatcher
warnings.filterwarnings("error", ".*not cached")
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import project
compiled, original = [], dispatcher.compile_cuda
dispatcher.compile_cuda = lambda *args, **kws: compiled.append(1) or original(*args, **kws)
out, in_step = cupy.zeros(12), cupy.zeros(12)
launch(project.kernel, (out,), rows=1, block=1, stream=cupy.cuda.Stream.null)
signature = words.Signature((numba.float64[::1],), (), (True, False))
gpu_entry._load_numba(project.kernel, signature, 0)((1,), (1,), (in_step, np.int64(12)))
print(json.dumps([out.tolist(), in_step.tolist(), bool(compiled)]))
"""


@pytest.mark.once
def test_a_cached_kernel_is_loaded_until_another_file_is_edited(gpu, tmp_path):
    for edited, compiles in [(None, True), (None, False), (101, True)]:
        expected = cached_project.write(tmp_path, edited)
        os.utime(tmp_path / "project.py", (0, 0))  # so numba-cuda's own cache would see no change
        (script := tmp_path / "run.py").write_text(CACHED)
        launcher = ("-m", "tests.stand_in") if driver.is_installed() else ()
        printed = processes.run(
            *launcher, script, tmp_path, XDG_CACHE_HOME=tmp_path, KERAS_GPU_SOURCES_WORKER=1
        )
        assert json.loads(printed) == [expected, expected, compiles]


def test_structs_have_the_same_layout(on_both):
    out = np.zeros((len(c_kernels.ALIGNMENTS), 2), np.int32)
    np.testing.assert_array_equal(*on_both(c_kernels.layouts, (out,), block=1)[0])


def test_an_edited_header(framework, tmp_path):
    editing.check_an_edited_header(tmp_path, "cuda")


def test_a_mended_device_function(framework):
    editing.check_a_mended_device_function("cuda")


def test_the_draws_and_matrices_that_torch_launches_are_the_cpus(on_both):
    from keras_gpu_sources.ops import expressions
    from keras_gpu_sources.ops.expressions import on_gpu

    program, count = expressions._Program(), 130
    unit = expressions.draw(state := np.int32([7, -3]), 2**32 - 5, 1, 4)
    drawn = program.add(unit)
    steps = program.add(expressions.Expression(expressions.COS, unit * 6 - np.ones(count))) + 1
    values, words = np.zeros(steps * count, "float32"), np.float64(program.words)
    args = values, words, state, np.ones(count, "float32"), 1, count
    found, expected = (x.reshape(steps, count) for x in on_both(on_gpu.kernel, args, count)[0])
    np.testing.assert_array_equal(found[drawn], expected[drawn])
    assert len(set(found[drawn])) == count
    np.testing.assert_allclose(found[-1], np.cos(found[drawn] * 6.0 - 1), atol=1e-6)
