"""CUDA C kernels through the host's compiler."""

import math
import subprocess

import numpy as np
import pytest
from scipy import special

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.c import on_cpu, source
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key
from tests.kernels import c_kernels, reference
from tests.kernels.random_kernels import all_functions, all_functions_in_c, draw_all

pytestmark = pytest.mark.once

KEY = make_key(7, 3, 0, offset=2**40)
GROUPS = "#include <cooperative_groups.h>\n"


def test_the_header_gives_the_same_bits_as_kgs_random():
    in_c = draw_all(all_functions_in_c, KEY, 300, 300, lane=2**32 - 1)
    for name, expected in draw_all(all_functions, KEY, 300, 300, lane=2**32 - 1).items():
        assert in_c[name].tobytes() == expected.tobytes(), name
    assert np.abs(in_c["normal4"]).max() > 4  # so the tail's polynomial was compared too


def test_the_header_gives_the_published_vectors_and_takes_wide_indices():
    for counter, key, result in reference.KNOWN_ANSWERS:
        words = np.array([counter, counter], np.uint32)
        launch(c_kernels.philox, (words, *key, KEY, 2**42 + 5, 2**47 + 6), rows=1, block=1)
        assert tuple(words[0]) == result
        assert tuple(words[1]) == reference.words("bits4", KEY, 2**42 + 5, 2**47 + 6)


def test_three_dimensional_indices_and_atomics():
    visits, totals = np.zeros((8, 6, 6), np.int32), np.array([0, 0, 999], np.int32)
    real = np.zeros(1, np.float32)
    launch(c_kernels.visit, (visits, totals, real), rows=1, grid=(2, 3, 2), block=(3, 2, 4))
    z, y, x = np.indices(visits.shape)
    np.testing.assert_array_equal(visits, 1 + x + 10 * y + 100 * z)
    assert totals.tolist() == [288, 287, 0]
    assert real[0] == 144


def test_math_functions():
    out, x = np.zeros(14, np.float32), 0.3
    launch(c_kernels.maths, (out, x), rows=1, block=1)
    expected = [
        *(math.exp(x), math.log(x), x**-0.5, x**2.5, math.erf(x), special.ndtr(x)),
        *(math.sin(x), math.cos(x), math.sin(math.pi * x), 10**x, 1, x, x, 4),
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6)


def test_barriers_with_fixed_and_dynamic_shared_memory_in_a_template():
    values = np.random.default_rng(0).integers(0, 99, (6, 64)).astype(np.float64)
    sums, data = np.zeros(6), values.copy()
    launch(c_kernels.block_sum, (data, sums), rows=data.size, block=64, shared_memory=8 * 64)
    np.testing.assert_array_equal(sums, values.sum(axis=1))
    np.testing.assert_array_equal(data, values[:, ::-1])


def test_a_block_waits_through_cooperative_groups():
    data = np.arange(24, dtype=np.int32)
    launch(c_kernels.turn, (data,), rows=1, grid=2, block=(4, 3))
    np.testing.assert_array_equal(data.reshape(2, 12), np.arange(24).reshape(2, 12)[:, ::-1])


def test_cupys_complex_numbers():
    z, w = np.complex64(0.5 - 2j), np.complex128(1 + 3j)
    out = np.zeros(8, np.complex128)
    launch(c_kernels.on_complex, (out, np.array([z]), w), rows=1, block=1)
    expected = [z * w + 2, 1 / z, np.exp(w), abs(z) + np.angle(w) * 1j, -w.conjugate(), w**2.5]
    np.testing.assert_allclose(out, [*expected, (z + 1) * w, 1 + 16j], rtol=1e-6)


def test_short_products_vectors_of_one_and_fortran_order():
    out, table = np.zeros(4, np.int32), np.asfortranarray([[1, 2, 3], [4, 5, 6]], np.int16)
    launch(c_kernels.odds, (out, table, 0x1FFFFFE), rows=1, block=1)
    assert out.tolist() == [3 * 0xFFFFFE, -6, 4, 7]


def test_python_scalars_take_the_declared_types():
    out = np.zeros(8)
    launch(c_kernels.scalars, (out, *c_kernels.SCALARS), rows=1, block=1)
    assert out.tolist() == c_kernels.SCALARS_SEEN


@pytest.mark.parametrize(
    ("place", "value", "error", "message"),
    [
        (0, np.zeros(8, np.float32), TypeError, "pointer to float64.*array of float32"),
        (0, np.zeros(16)[::2], ValueError, "not contiguous"),
        (0, 1234, TypeError, "Pass an array"),
        (1, np.zeros(1, np.float32), TypeError, "float32. Pass a number"),
        (3, 2.5, TypeError, "int16. Pass an integer"),
        (3, 2**15, OverflowError, "int16. Declare a wider type"),
        (4, -1, OverflowError, "uint64"),
        (6, 7, TypeError, "kgs::Key. Pass batch.new_key"),
        (7, 0.5, TypeError, "NumPy scalar or record"),
        (8, np.zeros(4), TypeError, "vector of float32.*array of float64"),
    ],
)
def test_a_wrong_argument_is_named(place, value, error, message):
    args = [np.zeros(8), *c_kernels.SCALARS]
    args[place] = value
    with pytest.raises(error, match=f"Argument {place + 1} of kernel `scalars`.*{message}"):
        launch(c_kernels.scalars, tuple(args), rows=1, block=1)


def test_a_wrong_argument_count():
    with pytest.raises(TypeError, match=r"`scalars` takes 9 arguments\. Received: 1"):
        launch(c_kernels.scalars, (np.zeros(8),), rows=1)


def test_a_compile_error_shows_the_users_own_line():
    kernel = kgs.CudaKernel("__global__ void typo(float* x) {\n\n  x[0] = undeclared;\n}", "typo")
    with pytest.raises(TypeError, match=r"(?s)`typo`.*kernel.cu:3:.*x\[0\] = undeclared;"):
        launch(kernel, (np.zeros(1, np.float32),), rows=1)


@pytest.mark.parametrize(
    ("head", "body", "feature"),
    [
        ("", "x[0] = __shfl_down_sync(~0u, x[0], 1);", "__shfl_down_sync"),
        ("#include <cuda_fp16.h>\n", "", "cuda_fp16"),
        (GROUPS, "cooperative_groups::this_grid().sync();", "a cooperative grid"),
        (GROUPS, "using namespace cooperative_groups; coalesced_threads();", "coalesced_threads"),
        ("", 'asm("mov.u32 %0, %%smid;" : "=r"(x[0]));', "inline PTX"),
    ],
)
def test_an_unsupported_feature_is_named(head, body, feature):
    kernel = kgs.CudaKernel(f"{head}__global__ void fancy(int* x) {{ {body} }}", "fancy")
    with pytest.raises(NotImplementedError, match=f"`fancy` uses {feature}"):
        launch(kernel, (np.zeros(1, np.int32),), rows=1)


@pytest.mark.parametrize("barrier", ["", "__syncthreads();"])
def test_a_failed_assert_does_not_abort(barrier):
    code = (
        f"#include <cassert>\n__global__ void checked() {{ {barrier} assert(threadIdx.x != 3); }}"
    )
    with pytest.raises(AssertionError, match=r"`checked`, thread \(3, 0, 0\).*threadIdx.x != 3"):
        launch(kgs.CudaKernel(code, "checked"), (), rows=8)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match=r"`lonely`.*C\+\+17 compiler.*no-such-compiler"):
        launch(kgs.CudaKernel("__global__ void lonely() {}", "lonely"), (), rows=1)


def test_the_disk_cache_is_used_until_a_header_changes(tmp_path, monkeypatch):
    builds, run = [], subprocess.run

    def counting_run(command, **options):
        builds.extend(word for word in command if word == "-shared")
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", counting_run)
    code = '#include "size.h"\n__global__ void sized(REAL* x) { x[0] = SIZE; }'
    kernel = kgs.CudaKernel(code, "sized", options=[f"-I{tmp_path}", "--define-macro=REAL=float"])
    for size, total_builds in [(1, 1), (1, 1), (2, 2)]:
        (tmp_path / "size.h").write_text(f"#define SIZE {size}\n")
        on_cpu.load(source.stamped(kernel))
        assert len(builds) == total_builds

    x = np.zeros(1, np.float32)
    launch(kernel, (x,), rows=1, block=1)
    assert (x[0], len(builds)) == (2, 2)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (("k", "__global__ void k() {}"), {}, "The order is"),
        ((b"", "k"), {}, "must be strings"),
        (("", "k"), {"options": "-DA"}, "list of strings"),
    ],
)
def test_bad_constructor_arguments(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kgs.CudaKernel(*args, **options)
