"""`cache=True` saves compiling, and never gives code that is out of date."""

import ctypes
import operator
import os
import sys
import types
import warnings

import numba
import numpy as np
import pytest
from numba import cuda
from numba.core import codegen, event
from numba.extending import intrinsic, overload, overload_method, register_jitable

from keras_gpu_sources.kernels.cache import entries, store
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import fills
from tests.kernels import cached_project, portable_kernels, rarer_kernels

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cached_project.hide_extensions(monkeypatch)
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield store.folder() / "numba"


def compiles(function, *args, **shape):
    """Launches `function` as a new kernel, and tells whether anything had to be compiled."""
    with event.install_recorder("numba:compile") as compiled:
        launch(cuda.jit(cache=True)(function), args, rows=1, **(shape or {"block": 1}))
    return bool(compiled.buffer)


def put(out, i):
    out[i] = 7


@pytest.mark.colab
def test_loaded_code_still_checks_indices_raises_and_prints(capsys):
    def kernel(out, i):
        print("at", i)
        if i < 0:
            raise ValueError("negative")
        out[i] = 7

    out = np.zeros(2)
    assert compiles(kernel, out, 0)
    assert not compiles(kernel, out, 1)
    assert (out.tolist(), capsys.readouterr().out) == ([7, 7], "at 0\nat 1\n")
    with pytest.raises(IndexError, match=r"thread \(0, 0, 0\)"):
        compiles(kernel, out, 2)
    with pytest.raises(ValueError, match="negative"):
        compiles(kernel, out, -1)
    assert compiles(kernel, out.astype(np.float32), 0)


@pytest.mark.colab
def test_loaded_code_has_its_barriers_and_shared_memory():
    a = np.arange(64, dtype=np.float32).reshape(8, 8)
    for is_first in (True, False):
        args, function = (a, a, out := np.zeros_like(a)), portable_kernels.tiled_product.py_func
        assert compiles(function, *args, grid=(2, 2), block=(4, 4)) == is_first
        np.testing.assert_array_equal(out, a @ a)


@pytest.mark.colab
@pytest.mark.parametrize("name", ["halves", "libdevice", "vectors"])
def test_the_rarer_parts_are_cached(name):
    for is_first in (True, False):
        kernel, args, _, expected = rarer_kernels.launches()[name]
        assert compiles(kernel.py_func, *args) == is_first
        np.testing.assert_array_equal(args[0], expected)


def test_without_cache_nothing_is_fingerprinted_or_written(folder, monkeypatch):
    monkeypatch.setattr(entries, "Fingerprint", None)
    launch(cuda.jit(put), (np.zeros(1), 0), rows=1, block=1)
    assert not folder.exists()


@pytest.mark.colab
def test_the_packages_own_kernels_are_cached(folder):
    assert entries.is_wanted(fills._normal_kernel)
    table, key = np.zeros((1, 4), "f2"), fills.Key(np.uint64(0), np.uint64(0))
    launch(fills._normal_kernel, (table, key, 1), rows=1)
    assert len(list(folder.iterdir())) == 1


def test_other_tools_compile_anew():
    assert compiles(put, np.zeros(1), 0)
    for owner, name, value in [
        (entries, "_PACKAGE", "another release"),
        (numba, "__version__", "0.1"),
        (numba.config, "LOOP_VECTORIZE", 0),
        (codegen.JITCPUCodegen, "magic_tuple", lambda self: "another CPU"),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, value)
            assert compiles(put, np.zeros(1), 0), name
    assert not compiles(put, np.zeros(1), 0)


def test_a_damaged_file_is_replaced(folder):
    compiles(put, np.zeros(1), 0)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:-9], whole[:999] + b"?!" + whole[1001:], b""):
        path.write_bytes(damaged)
        assert compiles(put, np.zeros(1), 0), len(damaged)
        assert not compiles(put, out := np.zeros(1), 0)
        assert out[0] == 7


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file, since root can write to any folder")
    with pytest.warns(UserWarning, match="`put` has cache=True.*XDG_CACHE_HOME"):
        compiles(put, out := np.zeros(1), 0)
    assert out[0] == 7


def test_files_that_no_run_has_used_for_a_month_are_removed(folder):
    for key in ("used", "unused"):
        store.write(key, b"code")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert store.read("used") == b"code"
    store.write("new", b"")
    assert sorted(path.name for path in folder.iterdir()) == ["new", "used"]


def writing(helper):
    return lambda out: operator.setitem(out, 0, helper())


@pytest.mark.colab
@pytest.mark.parametrize("jit", [cuda.jit(device=True), numba.njit, register_jitable])
def test_a_cached_kernel_gets_the_values_of_its_key_and_not_those_of_an_earlier_launch(jit):
    value, out = 1, np.zeros(1)
    helper = jit(lambda: value)
    launch(cuda.jit(writing(helper)), (out,), rows=1, block=1)
    value = 2
    for is_first in (True, False):
        assert (compiles(writing(helper), out), out[0]) == (is_first, 2)


@pytest.mark.colab
def test_a_helper_that_numba_has_compiled_with_an_older_value_is_not_saved(folder):
    value, module = 1, types.ModuleType("helpers")
    module.helper = numba.njit(lambda: value)
    call = cuda.jit(device=True)(lambda helpers: helpers.helper())  # it gets Numba's own code
    compiles(lambda out: operator.setitem(out, 0, call(module)), np.zeros(1))
    compiles(lambda out: operator.setitem(out, 0, 2 * call(module)), np.zeros(1))
    value = 2
    with pytest.warns(UserWarning, match="has changed since `<lambda>` was compiled"):
        compiles(lambda out: operator.setitem(out, 0, 3 * call(module)), np.zeros(1))
    assert len(list(folder.iterdir())) == 2


@pytest.mark.colab
def test_an_installed_library_counts_only_for_kernels_that_refer_to_it(tmp_path, monkeypatch):
    library = types.ModuleType("library")
    library.__file__, library.ONE = str(tmp_path / "site-packages.py"), 1
    (tmp_path / "site-packages.py").touch()
    monkeypatch.setitem(sys.modules, "library", library)
    overload(len)(eval("lambda x: None", vars(library)))
    for is_first in (True, False):
        assert compiles(lambda out: operator.setitem(out, 0, len(out)), np.zeros(1)) == is_first
    with pytest.warns(UserWarning, match="`library.<lambda>` extends"):
        compiles(lambda out: operator.setitem(out, 0, library.ONE), np.zeros(1))


def _with_overload():
    def setting():
        raise NotImplementedError

    @overload(setting)
    def _():
        value = float(np.loadtxt(["1"]))
        return lambda: value

    return writing(cuda.jit(device=True)(lambda: setting()))


def _with_intrinsic():
    @intrinsic
    def one(typing_context):
        return numba.int64(), lambda context, *_: context.get_constant(numba.int64, 1)

    return writing(one)


def _with_method():
    overload_method(numba.types.Float, "successor")(lambda x: lambda x: x + 1)
    return lambda out: operator.setitem(out, 0, out[0].successor())


def _with_compiled_helper():
    helper = numba.njit(lambda: 1)
    helper()
    return writing(helper)


def _with_large_table():
    table = np.ones(200_000)
    return lambda out: operator.setitem(out, 0, table[int(out[0])])


def _with_c_function():
    absolute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("abs", ctypes.CDLL(None)))
    return lambda out: operator.setitem(out, 0, absolute(-1))


def _with_own_error():
    class Diverged(Exception):
        pass

    def kernel(out):
        if out[0]:
            raise Diverged
        out[0] = 1

    return kernel


@pytest.mark.colab
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (_with_overload, "`setting`, an overload"),
        (_with_intrinsic, "`one`, an overload or an intrinsic"),
        (_with_method, "_with_method.*extends an operator, a method"),
        (_with_compiled_helper, "was compiled earlier"),
        (_with_large_table, "over 1 MB"),
        (_with_c_function, "CFunctionType"),
        (_with_own_error, "exception `Diverged`"),
    ],
)
def test_what_no_key_can_cover_runs_and_says_why_it_is_not_cached(folder, make, reason):
    with pytest.warns(UserWarning, match=f"is not cached, because .*{reason}"):
        compiles(make(), out := np.zeros(1))
    assert out[0] == 1
    assert not folder.exists()
