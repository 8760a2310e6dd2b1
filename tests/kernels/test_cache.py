"""`cache=True` saves compiling, and never gives code that is out of date."""

import ctypes
import operator
import os
import threading
import warnings

import numba
import numpy as np
import pytest
from numba import cuda
from numba.core import codegen, event
from numba.extending import overload

from keras_gpu_sources.kernels.cache import entries, store
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random import fills
from tests.kernels import portable_kernels, rarer_kernels

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("A_SETTING", "1")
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
@pytest.mark.parametrize("name", ["halves", "libdevice", "extended"])
def test_the_rarer_parts_are_cached(name):
    for is_first in (True, False):
        kernel, args, _, expected = rarer_kernels.launches()[name]
        assert compiles(kernel.py_func, *args) == is_first
        np.testing.assert_array_equal(args[0], expected)


def test_without_cache_nothing_is_written(folder):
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


@pytest.mark.colab
@pytest.mark.parametrize("size", [1, 2**22], ids=["plain", "beside what has no key"])
def test_a_helper_that_was_compiled_with_an_older_value_is_not_saved(folder, size):
    value, table = 1, np.zeros(size)
    helper = cuda.jit(device=True)(lambda: value)
    first = cuda.jit(lambda out: operator.setitem(out, 0, table[0] + helper()))
    launch(first, (np.zeros(1),), rows=1)
    value = 2
    with pytest.warns(UserWarning, match="has changed since it was first compiled"):
        compiles(lambda out: operator.setitem(out, 0, helper()), np.zeros(1))
    assert not folder.exists()


def _reading(read):
    def setting():
        raise NotImplementedError

    @overload(setting)
    def _():
        value = read()
        return lambda: value

    return lambda out: operator.setitem(out, 0, setting())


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
        (lambda: _reading(lambda: int(os.environ["A_SETTING"])), "reads from `os`"),
        (lambda: _reading(lambda lock=threading.Lock(): 1), "refers to a lock"),  # noqa: B008
        (_with_large_table, "over 1 MB"),
        (_with_c_function, "refers to a CFunctionType"),
        (_with_own_error, "exception `Diverged`"),
    ],
)
def test_what_no_key_can_cover_runs_and_says_why_it_is_not_cached(folder, make, reason):
    with pytest.warns(UserWarning, match=f"is not cached, because .*{reason}"):
        compiles(make(), out := np.zeros(1))
    assert out[0] == 1
    assert not folder.exists()
