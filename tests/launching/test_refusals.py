"""What `kgs.ops.launch` cannot do is an error that says so."""

import keras
import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from tests.launching import kernels
from tests.sources.helpers import BACKEND, host, only_on

Out, InOut, launch = kgs.ops.Out, kgs.ops.InOut, kgs.ops.launch


def ones(*shape, dtype="float32"):
    return keras.ops.ones(shape, dtype)


@cuda.jit
def unguarded(x):
    x[cuda.grid(1)] = 1


@cuda.jit
def by_columns(x):
    i, j = cuda.grid(2)
    if i < x.shape[0]:
        x[i, j] = 1


def affine(x, out=None, scale=2.0, **options):
    return launch(kernels.affine, x, out or Out((2, 3)), scale, 0.0, **options)[0]


def c_affine(x=None, n=2, scale=1.0):
    return launch(kernels.c_affine, ones(2) if x is None else x, Out(2), n, scale, None)


BAD = {
    "takes 4 arguments": lambda: launch(kernels.affine, Out(2)),
    "takes 5 arguments": lambda: launch(kernels.c_affine, Out(2)),
    "must be a @cuda.jit function": lambda: launch(print, Out(2)),
    "nothing to write to": lambda: launch(unguarded, ones(2)),
    "writes to a read-only array": lambda: launch(
        kernels.affine, Out((2, 3)), ones(2, 3), 2.0, 0.0
    ),
    "convert_to_tensor": lambda: affine(np.ones((2, 3))),
    "builtins.str": lambda: affine(ones(2, 3), scale="2"),
    "64-bit integers": lambda: affine(ones(2, 3), scale=2**70),
    "layer's `call`": lambda: affine(keras.Input((3,))),
    "bfloat16": lambda: affine(ones(2, 3, dtype="bfloat16")),
    "at least 0": lambda: affine(ones(2, 3), Out((-1, 3))),
    "must be an integer": lambda: affine(ones(2, 3), Out((2.0, 3))),
    "numeric dtype": lambda: affine(ones(2, 3), Out((2, 3), "string")),
    "must be known": lambda: launch(unguarded, Out(None)),
    "CUDA's limit": lambda: affine(ones(2, 3), block=2048),
    "`shared_memory` must": lambda: affine(ones(2, 3), shared_memory=-1),
    "left out when there is a `grid`": lambda: affine(ones(2, 3), grid=1, threads_per_row=2),
    "in place of `grid`": lambda: affine(ones(2, 3), grid=ones(dtype="int32")),
    "an array of that dtype": lambda: c_affine(ones(2, dtype="int32")),
    "Pass an integer": lambda: c_affine(n=0.5),
    "Declare a wider type": lambda: c_affine(n=2**40),
    "that very dtype": lambda: c_affine(scale=ones(dtype="int32")),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_arguments(message):
    with pytest.raises((TypeError, ValueError, OverflowError), match=message):
        BAD[message]()


@only_on("jax")
def test_jax_has_no_wide_results():
    with pytest.raises(ValueError, match="JAX_ENABLE_X64"):
        affine(ones(2, 3), Out((2, 3), "float64"))


@pytest.mark.colab
def test_an_index_out_of_bounds_names_the_kernel():
    with pytest.raises(Exception, match=r"`unguarded`.*out of bounds"):
        host(launch(unguarded, Out(3)))
    assert host(launch(unguarded, Out(128)))[0].sum() == 128


def test_a_missing_axis_of_threads_is_refused():
    with pytest.raises(ValueError, match="along y"):
        launch(by_columns, Out((2, 3)))
    assert host(launch(by_columns, Out((2, 3)), grid=(1, 3)))[0].sum() == 6


class Doubling(keras.layers.Layer):
    def call(self, x):
        return affine(x, Out(x.shape))


class Frozen(keras.layers.Layer):
    def call(self, x):
        x = keras.ops.stop_gradient(x)
        return keras.ops.stop_gradient(affine(x, Out(x.shape)))


class Differentiable(keras.layers.Layer):
    def call(self, x):
        @keras.ops.custom_gradient
        def double(x):
            return affine(
                x, Out(x.shape)
            ), lambda *args, upstream=None: 2 * (args[0] if upstream is None else upstream)

        return double(x)


def trained(middle):
    dense = [keras.layers.Dense(3, kernel_initializer="identity") for _ in range(2)]
    model = keras.Sequential([keras.Input((3,)), dense[0], middle, dense[1]])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((2, 3)), np.zeros((2, 3)))
    return model.get_weights()


@pytest.mark.colab
def test_a_gradient_is_refused():
    with pytest.raises(NotImplementedError, match="`affine` has no gradient"):
        trained(Doubling())


@pytest.mark.colab
@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@pytest.mark.parametrize(
    ("layer", "control"),
    [(Frozen, lambda x: keras.ops.stop_gradient(2 * x)), (Differentiable, lambda x: 2 * x)],
)
def test_the_remedies_for_a_gradient_work(layer, control):
    expected = trained(keras.layers.Lambda(control, output_shape=(3,)))
    for got, want in zip(trained(layer()), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.colab
def test_an_export_is_refused(tmp_path):
    model = keras.Sequential([keras.Input((3,)), Doubling()])
    assert model.predict(np.ones((2, 3)), verbose=0).sum() == 12
    with pytest.raises(Exception, match="`affine` cannot be exported"):
        if BACKEND == "torch":
            import torch

            torch.export.export(model, (ones(2, 3),))
        else:
            model.export(tmp_path / "model", verbose=False)


@pytest.mark.colab
@only_on("jax")
def test_vmap_launches_for_each_element():
    import jax

    x = np.arange(12, dtype="float32").reshape(2, 2, 3)
    np.testing.assert_array_equal(jax.vmap(affine, in_axes=1)(x), 2 * x.swapaxes(0, 1))
