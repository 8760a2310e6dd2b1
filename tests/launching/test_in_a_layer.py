"""A user's kernel as an augmentation layer."""

import keras
import numpy as np
import pytest
from scipy import stats

from tests import processes
from tests.launching.kernels import KernelNoise
from tests.sources.helpers import BACKEND, KERAS, host

ZEROS = np.zeros((10, 8, 8, 3), "float32")
# Any of torch's compilers meets the launch alike, and its default one takes a minute.
JIT = [False] if BACKEND == "torch" else [True] if BACKEND == "jax" else [False, True]


def test_the_noise_is_normal_and_new_at_each_call():
    layer = KernelNoise(2.0, seed=1)
    first, second = (host(layer(ZEROS, training=True)).ravel() for _ in range(2))
    assert stats.kstest(first / 2, "norm").pvalue > 0.01
    assert abs(stats.pearsonr(first, second).statistic) < 0.1
    np.testing.assert_array_equal(host(KernelNoise(2.0, seed=1)(ZEROS)).ravel(), first)
    assert not host(layer(ZEROS, training=False)).any()


def test_p_passes_samples_over():
    changed = host(KernelNoise(1.0, p=0.5, seed=1)(ZEROS)).any(axis=(1, 2, 3))
    assert 0 < changed.sum() < len(ZEROS)


def noisy_model(jit_compile):
    layers = [KernelNoise(2.0, seed=1), keras.layers.Dense(3, kernel_initializer="identity")]
    model = keras.Sequential([keras.Input(ZEROS.shape[1:]), *layers])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
    return model


@pytest.mark.colab
@pytest.mark.parametrize("jit_compile", JIT)
def test_fit_with_a_short_last_batch_draws_as_eager_calls_do(jit_compile):
    history = noisy_model(jit_compile).fit(ZEROS, ZEROS, batch_size=4, verbose=0).history
    twin = KernelNoise(2.0, seed=1)
    noise = np.concatenate([host(twin(ZEROS[:rows])) for rows in (4, 4, 2)])
    assert history["loss"][0] == pytest.approx(np.mean(noise**2), rel=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "torch", reason="only for torch")
@pytest.mark.skipif(KERAS < (3, 16), reason="Dynamo cannot trace this Keras's `ops.shape` whole")
def test_torch_compiles_the_layer_whole():
    import torch

    layer, twin = KernelNoise(2.0, seed=1), KernelNoise(2.0, seed=1)
    compiled = torch.compile(layer.call, fullgraph=True, backend="aot_eager")
    for rows in (4, 3, 2):
        x = torch.zeros(rows, 8, 8, 3)
        np.testing.assert_array_equal(host(compiled(x, True)), host(twin(x)))


LOAD = """
import sys, keras, numpy as np
import tests.launching.kernels
zeros = np.zeros((10, 8, 8, 3), "float32")
print(keras.saving.load_model(sys.argv[1]).train_on_batch(zeros, zeros))
"""


@pytest.mark.slow
def test_it_goes_on_in_a_new_process_and_exports(tmp_path):
    model = noisy_model(JIT[-1])
    model.train_on_batch(ZEROS, ZEROS)
    model.save(tmp_path / "model.keras")
    model.reset_metrics()
    loss = float(processes.run("-c", LOAD, tmp_path / "model.keras").splitlines()[-1])
    assert loss == pytest.approx(model.train_on_batch(ZEROS, ZEROS), rel=1e-6)

    if BACKEND == "torch":
        import torch

        served = torch.export.export(model, (torch.ones(2, 8, 8, 3),)).module()
        assert served(torch.ones(2, 8, 8, 3)).sum() == 384
    else:
        import tensorflow as tf

        model.export(tmp_path / "exported", verbose=False)
        assert tf.saved_model.load(tmp_path / "exported").serve(ZEROS + 1).numpy().mean() == 1
