"""Real releases that the package cannot use. `scripts/test` unpacks them beside the environment."""

import sys
from pathlib import Path

import pytest

from tests import processes

pytestmark = pytest.mark.once

PRELUDE = """
import keras, numpy as np, pytest, keras_gpu_sources as kgs

def source(routine, device):
    return kgs.DeviceSource(routine, batch_size=4, num_batches=2, seed=0, device=device)

def draws(batch):
    batch.rng_states()
    return batch.normal((batch.size, 3)), batch.zeros(batch.size, "int32")
"""


def run_beside(package, code, tmp_path):
    folder = Path(sys.prefix, "others", package)
    assert folder.is_dir(), "Run `scripts/test cuda`, which installs it."
    script = tmp_path / "script.py"
    script.write_text(PRELUDE + code)
    process = processes.start("-m", "tests.stand_in", script, PYTHONPATH=folder)
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err[-6000:]
    return out, err


def test_a_numba_cuda_that_is_too_old_for_numba(tmp_path):
    code = """
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(source(draws, "cpu"), class_weight={0: 2.0}, verbose=0)
kgs.check(source(draws, "cpu"))
assert source(lambda batch: batch.xp.ones(batch.size, "float32"), "cuda").at(0)[0] == 1
with pytest.raises(RuntimeError) as caught:
    source(draws, "cuda").at(0)
print(caught.value)
"""
    error, warnings = run_beside("old-numba-cuda", code, tmp_path)
    for text in (error, warnings):
        assert "numba-cuda 0.30.3 cannot be imported beside Numba 0.68" in text
        assert "pip install --upgrade numba-cuda" in text


def test_a_kernel_of_numba_cuda_mlir(tmp_path):
    code = """
from numba_cuda_mlir import cuda

@cuda.jit
def kernel(x):
    x[0] = 1

for device in ("cpu", "cuda"):
    with pytest.raises(TypeError) as caught:
        source(lambda batch: batch.launch(kernel, batch.empty(1)), device).at(0)
    print(caught.value)
"""
    errors, _ = run_beside("numba-cuda-mlir", code, tmp_path)
    assert errors.count("Kernels of numba-cuda-mlir are not supported") == 2
