"""`kgs.ops.launch`, in each way in which a backend runs a function. It also runs on a GPU."""

import keras
import numba
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.random.keys import make_key
from tests.launching import kernels
from tests.sources.helpers import host

pytestmark = pytest.mark.colab
Out, InOut, launch = kgs.ops.Out, kgs.ops.InOut, kgs.ops.launch
X = np.arange(600, dtype="float32").reshape(200, 3)


@pytest.fixture(params=kernels.MODES)
def run(request):
    def run(function, *arrays):
        tensors = map(keras.ops.convert_to_tensor, arrays)
        return host(list(kernels.MODES[request.param](function)(*tensors)))

    return run


def test_a_kernel_fills_its_result(run):
    def function(x, shift):
        return launch(kernels.affine, x, Out(x.shape), np.float32(0.5), shift)

    (out,) = run(function, X, np.array(3, "float32"))
    np.testing.assert_array_equal(out, 0.5 * X + 3)


def test_in_out_leaves_its_tensor_as_it_was(run):
    def function(x):
        return x, *launch(kernels.reverse_blocks, InOut(x), grid=2, block=4)

    x, out = run(function, np.arange(8, dtype="float32"))
    assert x.tolist() == list(range(8))
    assert out.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]


def test_one_tensor_may_be_given_several_times(run):
    def function(x):
        doubled = 2 * x  # which nothing needs afterwards, so a compiler would like to reuse it
        return launch(kernels.add_reversed, InOut(doubled), InOut(doubled), doubled)

    first, second = run(function, np.arange(3, dtype="float32"))
    assert (first.tolist(), second.tolist()) == ([4, 4, 4], [-4, 0, 4])


def test_tuples_and_wide_numbers_arrive_whole(run):
    options = kernels.Options(kernels.Sign.MINUS, True, 2**60 + 3)
    (out,) = run(lambda x: launch(kernels.with_tuples, (x, Out(None, "int32")), options), X[:, 0])
    np.testing.assert_array_equal(out, -3 * X[:, 0].astype("int32"), strict=True)


def test_halves_records_and_a_signature(run, monkeypatch, request):
    if request.node.callspec.id == "compile":
        pytest.skip("torch.compile refuses a NumPy record")
    monkeypatch.setattr(cuda, "jit", cuda.jit)  # so that it is put back
    kgs.allow_signatures()
    settings = np.array([(1, 0.5)], np.dtype([("place", "i2"), ("rate", "f8")], align=True))[0]
    halves = numba.types.Array(numba.types.float16, 1, "C")

    @cuda.jit((halves, numba.float32[:], numba.typeof(settings), numba.int8))
    def kernel(x, out, settings, small):
        out[0], out[1] = x[settings.place] * settings.rate, small

    (out,) = run(lambda x: launch(kernel, x, Out(2), settings, 259, block=1), np.float16([1, 3]))
    assert out.tolist() == [1.5, 3]


def test_cuda_c_gets_the_types_that_it_declares(run):
    def function(x):
        rows = x.shape[0] or keras.ops.shape(x)[0]  # a tensor, where the batch size is unknown
        return launch(kernels.c_affine, x, Out(rows), rows, 2, None)

    np.testing.assert_array_equal(run(function, X[:, 1])[0], 2 * X[:, 1] + 1)


def test_cuda_c_cannot_change_an_input(run):
    key = make_key(1, 2, 3, 0)

    def function(x):
        doubled = 2 * x
        (out,) = launch(kernels.c_scribble, Out(4), doubled, key, grid=1, block=4)
        return out, doubled + 0 * out

    if kernels.BACKEND == "torch":
        key = kgs.ops.draws.KeyTensor(keras.ops.convert_to_tensor(np.array(key).view("int32")))
    out, doubled = run(function, np.ones(4, "float32"))
    draws = [kgs.random.uniform(make_key(1, 2, 3, 0), row, 0) for row in range(4)]
    np.testing.assert_array_equal(out, 3 + np.array(draws, "float32"))
    assert doubled.tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_any_number_of_rows(rows):
    x = np.random.default_rng(0).normal(size=(rows, 3)).astype("float32")
    for _ in range(3):  # a launch that took long is shared among threads the next time
        (out,) = launch(kernels.affine, keras.ops.transpose(x.T), Out(x.shape), 2.0, 0.0)
        np.testing.assert_array_equal(host(out), 2 * x)


def test_a_variable_is_read_as_it_is_now():
    variable = keras.Variable(X, trainable=False)
    variable.assign(-X)
    np.testing.assert_array_equal(
        host(launch(kernels.affine, variable, Out(X.shape), 2.0, 0.0))[0], -2 * X
    )
