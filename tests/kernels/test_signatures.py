"""`kgs.allow_signatures`, where there is no GPU. tests/gpu has the GPU's side."""

import re

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.gpu import offline
from keras_gpu_sources.kernels.launch import launch
from tests import processes
from tests.kernels import declared

pytestmark = [pytest.mark.once, pytest.mark.colab]


@pytest.fixture(autouse=True)
def allowed(monkeypatch):
    monkeypatch.setattr(cuda, "jit", cuda.jit)  # so that it is put back
    kgs.allow_signatures()


@pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.cuda_extra)])
def test_arguments_and_results_take_the_declared_types(_):
    out, table = np.zeros(7), np.broadcast_to(declared.ARGS[1], 2)  # read-only, as a resident is
    launch(declared.kernel(), (out, table, *declared.ARGS[2:]), rows=1, block=1)
    assert out.tolist() == declared.EXPECTED


@pytest.mark.parametrize(
    "args",
    [
        (np.zeros(2), 1),
        (np.zeros(4, "f4")[::2], 1),
        (np.zeros((1, 1), "f4"), 1),
        (np.zeros(1, "f4"), 1.5),
    ],
    ids=["dtype", "layout", "rank", "fraction"],
)
def test_arguments_that_do_not_fit(args):
    kernel = cuda.jit("void(float32[::1], int32)")(lambda x, n: None)
    with pytest.raises(
        TypeError, match=r"`<lambda>` is declared for \(array\(float32, 1d, C\), int32"
    ):
        launch(kernel, args, rows=1)


def test_integers_of_the_other_sign_are_refused():
    declared.check_the_other_sign(lambda kernel, args: launch(kernel, args, rows=1) or args[0])


def test_a_launch_needs_one_best_signature():
    kernel = cuda.jit(["void(int32)", "void(float32)"])(lambda x: None)
    launch(kernel, (np.float32(0.5),), rows=1)
    with pytest.raises(TypeError, match=r"\(int32\) or \(float32\).*Received: \(float64\)"):
        launch(kernel, (0.5,), rows=1)


def test_a_device_function_that_does_not_fit():
    first = cuda.jit("float32(float32[:])", device=True)(lambda x: x[0])
    with pytest.raises(TypeError, match=r"is declared for \(array\(float32"):
        launch(cuda.jit(lambda x: print(first(x))), (np.zeros(1),), rows=1)


def test_a_kernel_must_be_void():
    with pytest.raises(TypeError, match="void"):
        cuda.jit("int32(int32)")(lambda n: n)


def test_a_second_call_changes_nothing_and_plain_kernels_are_as_before():
    jit = cuda.jit
    kgs.allow_signatures()
    assert cuda.jit is jit
    assert cuda.jit(fastmath=True)(lambda: None).targetoptions["fastmath"]


@pytest.mark.cuda_extra
def test_the_check_for_a_gpu_sees_the_declared_types():
    if not offline.available():
        pytest.skip("needs the cu12 or cu13 extra")
    same = cuda.jit("float32(float32)", device=True)(lambda x: x * x)

    @cuda.jit("void(float32[:], float32)")
    def kernel(out, x):
        out[0] = same(0.3) * x

    assert ".f64" not in offline.compile_for_gpu(kernel, (np.zeros(1, "f4"), 0.5)).ptx


def test_the_manuals_script():
    manual = (processes.ROOT / "docs/porting.md").read_text()
    script = next(
        b for b in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "allow_sig" in b
    )
    exec(script, names := {"__name__": "manual", "kgs": kgs, "cuda": cuda})
    half = names["half"]

    @cuda.jit("void(float32[:])")
    def halves(x):
        i = cuda.grid(1)
        if i < x.shape[0]:
            x[i] = half(i)

    def routine(batch):
        batch.launch(halves, x := batch.empty(batch.size))
        return x

    np.testing.assert_array_equal(kgs.DeviceSource(routine, batch_size=4).at(0), [0, 0, 1, 1])
