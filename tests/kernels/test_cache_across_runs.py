"""`cache=True` serves a later process, until something that the kernel reads is edited."""

import json

import pytest

from tests import processes
from tests.kernels import cached_project

pytestmark = [pytest.mark.once, pytest.mark.slow]

PROJECT = """
import json, sys, warnings, numpy as np
from numba.core import event
from keras_gpu_sources.kernels.launch import launch
warnings.simplefilter("error", UserWarning)
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import project
with event.install_recorder("numba:compile") as compiled:
    launch(project.kernel, (out := np.zeros(12),), rows=1, block=1)
print(json.dumps([out.tolist(), bool(compiled.buffer)]))
"""
# Each edit in a process of its own, forked so that the imports are paid for once.
KEYS = """
import os, pathlib, sys
from keras_gpu_sources.kernels.cache.fingerprint import Fingerprint
from tests.kernels import cached_project
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
for edited in [None, None, *cached_project.NUMBERS]:
    cached_project.write(pathlib.Path(sys.argv[1]), edited)
    if not os.fork():
        import project
        print(Fingerprint(project.kernel).digest(), flush=True)
        os._exit(0)
    os.wait()
"""
# Numba gives the code of both values the same name, if each is the first of its process.
TWINS = """
import sys, numpy as np
from numba import cuda
from keras_gpu_sources.kernels.launch import launch
def make(value):
    def kernel(out):
        out[0] = value
    return cuda.jit(cache=True)(kernel)
for value in map(int, sys.argv[1:]):
    launch(make(value), (out := np.zeros(1),), rows=1, block=1)
    print(out[0])
"""
IN_STEP = """
import json, keras, numpy as np, keras_gpu_sources as kgs
from numba import cuda
from numba.core import event
@cuda.jit(cache=True)
def doubled(y, x):
    i = cuda.grid(1)
    if i < len(x):
        y[i, 0] = 2 * x[i, 0]
def routine(batch):
    x, y = batch.normal((batch.size, 1)), batch.empty((batch.size, 1))
    batch.launch(doubled, y, x)
    return x, y
model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile("sgd", "mse")
with event.install_recorder("numba:compile") as compiled:
    source = kgs.DeviceSource(routine, batch_size=8, num_batches=3, seed=0, compiled=True)
    loss = model.fit(source, verbose=0).history["loss"]
print(json.dumps([loss, bool(compiled.buffer)]))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KERAS_GPU_SOURCES_WORKER", "1")  # an interpreter starts without Keras


@pytest.mark.colab
def test_a_later_run_loads_the_kernel_until_a_helper_is_edited(tmp_path):
    def run():
        return json.loads(processes.run("-c", PROJECT, tmp_path))

    expected = cached_project.write(tmp_path)
    processes.finish(*(processes.start("-c", PROJECT, tmp_path) for _ in range(2)))  # at once
    assert run() == [expected, False]
    expected = cached_project.write(tmp_path, edited=106)
    assert run() == [expected, True]


@pytest.mark.colab
def test_each_kind_of_edit_changes_the_key(tmp_path):
    first, again, *edited = processes.run("-c", KEYS, tmp_path).split()
    assert first == again
    assert len({first, *edited}) == 1 + len(cached_project.NUMBERS)


@pytest.mark.colab
def test_kernels_of_one_name_from_different_runs_stay_apart(tmp_path):
    (script := tmp_path / "twins.py").write_text(TWINS)
    for values in (["1"], ["2"], ["3", "2", "1"]):
        printed = processes.run(script, *values, PYTHONPATH=processes.ROOT)
        assert printed.split() == [f"{value}.0" for value in values]


def test_a_compiled_step_compiles_no_kernel_in_a_later_run(tmp_path, monkeypatch):
    monkeypatch.delenv("KERAS_GPU_SOURCES_WORKER")
    (script := tmp_path / "step.py").write_text(IN_STEP)
    first, second = (
        json.loads(processes.run(script, KERAS_BACKEND="jax", PYTHONPATH=processes.ROOT))
        for _ in range(2)
    )
    assert (first[1], second[1]) == (True, False)
    assert first[0] == second[0]
