"""A kernel inside the framework's own step, on a GPU."""

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests.compiled import routines, test_batch, test_given_inputs
from tests.feed import test_bounds_and_moments
from tests.gpu import regression
from tests.gpu.keras_model import BACKEND, KerasModel
from tests.gpu.test_training import WEIGHTS, XLA, exact_products  # noqa: F401
from tests.launching import kernels
from tests.launching.test_launch import (  # noqa: F401 (these tests run here too)
    run,
    test_a_kernel_fills_its_result,
    test_cuda_c_cannot_change_an_input,
    test_cuda_c_gets_the_types_that_it_declares,
    test_halves_records_and_a_signature,
    test_in_out_leaves_its_tensor_as_it_was,
    test_one_tensor_may_be_given_several_times,
    test_tuples_and_wide_numbers_arrive_whole,
)

pytestmark = [pytest.mark.gpu, pytest.mark.framework_kernels]


def test_a_raw_kernel_runs_on_the_gpu_and_no_rows_launch_nothing():
    import cupy

    kernel = cupy.RawKernel(kernels.C_AFFINE, "affine")
    for rows in (5, 0):
        x = keras.ops.arange(rows, dtype="float32")
        (out,) = kgs.ops.launch(kernel, x, kgs.ops.Out(rows), rows, 2, None)
        assert KerasModel.gpu_of(out) == 0
        np.testing.assert_array_equal(KerasModel.to_numpy(out), 2 * np.arange(rows) + 1)


def test_a_write_to_an_input_does_not_compile():
    with pytest.raises(TypeError, match="read-only"):
        kgs.ops.launch(kernels.affine, kgs.ops.Out((2, 3)), keras.ops.ones((2, 3)), 2.0, 0.0)


def test_a_modules_variable_is_never_read_as_zero():
    import cupy

    module = cupy.RawModule(
        code="""
        __device__ float level;
        extern "C" __global__ void fill(float* x) { if (threadIdx.x == 0) x[0] = level; }"""
    )
    cupy.ndarray(1, "float32", module.get_global("level"))[...] = 7
    kernel = module.get_function("fill")

    def routine(batch):
        x = batch.empty(1)
        batch.launch(kernel, x)
        return x

    assert KerasModel.to_numpy(kgs.DeviceSource(routine, batch_size=1)[0]) == 7
    with pytest.raises(NotImplementedError, match="variable `level`"):
        kgs.ops.launch(kernel, kgs.ops.Out(1))
    with pytest.raises(NotImplementedError, match="variable `level`"):
        kgs.DeviceSource(routine, batch_size=1, device="cpu")[0]


def test_a_kernel_that_syncs_the_grid_is_refused():
    import cupy
    from numba import cuda

    @cuda.jit
    def syncs(x):
        cuda.cg.this_grid().sync()

    raw = cupy.RawKernel(kernels.C_AFFINE, "affine", enable_cooperative_groups=True)
    for kernel in (syncs, raw):
        with pytest.raises(NotImplementedError, match="cooperative launch"):
            kgs.ops.launch(kernel, kgs.ops.Out(4))


@pytest.mark.parametrize("jit_compile", XLA)
def test_a_layers_kernel_gives_the_cpus_noise(jit_compile):
    zeros = np.zeros((3, 2, 2, 1), "float32")
    layers = [kernels.KernelNoise(2.0, seed=1), keras.layers.Dense(1, kernel_initializer="ones")]
    model = keras.Sequential([keras.Input(zeros.shape[1:]), *layers])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
    loss = model.fit(zeros, zeros, batch_size=2, verbose=0).history["loss"][0]
    with keras.device("cpu:0"):
        twin = kernels.KernelNoise(2.0, seed=1)
        noise = np.concatenate([KerasModel.to_numpy(twin(zeros[:rows])) for rows in (2, 1)])
    assert loss == pytest.approx(np.mean(noise**2), rel=1e-5)


@pytest.mark.parametrize("jit_compile", XLA if BACKEND != "jax" else [True])
def test_fit_gives_numpys_weights(model, jit_compile):
    trained = regression.dense(labels=True, jit_compile=jit_compile, steps_per_execution=8)
    source = regression.source_of(labels=True, compiled=True)
    trained.fit(source, epochs=regression.EPOCHS, class_weight=WEIGHTS, verbose=0)
    regression.assert_on_first_gpu(trained, source)
    regression.assert_trained_as_by_numpy(trained, regression.batches_of(labels=True), WEIGHTS)


@pytest.mark.filterwarnings("ignore:This source's float64")
@pytest.mark.parametrize(
    "routine", [test_batch.members, test_batch.views, test_bounds_and_moments.moved]
)
def test_the_step_sees_the_ordinary_batch(routine):
    ordinary = KerasModel.to_numpy(routines.source(routine, compiled=False).at(2))
    for got, expected in zip(routines.in_step(routine), ordinary, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_given_rows_are_gathered_and_labelled_in_the_step():
    def transform(batch, rows):
        x, y = test_given_inputs.labelled(batch, rows[0])
        return [x, y, rows[1]], y

    def source(**options):
        data = test_given_inputs.X[:12], np.arange(12)
        return test_given_inputs.source(data=data, transform=transform, **options)

    expected = KerasModel.to_numpy(source(compiled=False, device="cpu").at(2))[0]
    keeper = routines.compile_model(routines.Keeper(expected), optimizer="sgd")
    keeper.fit(on_gpu := source(compiled=True), verbose=0)
    assert on_gpu.device == "cuda:0"
    for got, rows in zip(KerasModel.to_numpy(list(keeper.kept)), expected, strict=True):
        np.testing.assert_allclose(got, rows, atol=1e-6)


def test_keras_ops_take_an_array_of_the_batch():
    def routine(batch):
        x, labels = regression.source_of(labels=True).generate(batch)
        total = batch.zeros(batch.size)
        batch.launch(
            test_batch.add_to, total, keras.ops.add(x[:, 0], keras.ops.cast(labels, "float32"))
        )
        return [total]

    x, labels = KerasModel.to_numpy(regression.source_of(labels=True, batch_size=8, seed=1).at(2))
    expected = x[:, 0] + labels.astype("float32")
    np.testing.assert_array_equal(KerasModel.to_numpy(routines.source(routine).at(2))[0], expected)
    np.testing.assert_array_equal(routines.in_step(routine)[0], expected)


@pytest.mark.skipif(BACKEND == "torch", reason="there the routine runs as an ordinary one")
def test_a_routine_cannot_stay_on_the_cpu():
    with pytest.raises(ValueError, match="runs where the model does"):
        regression.dense().fit(regression.source_of(compiled=True, device="cpu"), verbose=0)
