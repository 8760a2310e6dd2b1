"""How a CPU launch uses threads, and what it holds on to."""

import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.launch_checks import launch_shape
from tests import processes
from tests.kernels.portable_kernels import reverse

pytestmark = pytest.mark.once

PATIENCE = 2**31  # spins, after which a test fails and does not hang


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)


@pytest.fixture
def always_shared(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SHARING_SECONDS", 0)


@cuda.jit
def count_visits(visits):
    cuda.atomic.add(visits, cuda.grid(3), 1)


@cuda.jit
def meet(arrived, expected, met):
    row = cuda.grid(1)
    if row < len(met):
        cuda.atomic.add(arrived, 0, 1)
        for _ in range(PATIENCE):
            if cuda.atomic.max(arrived, 0, 0) >= expected:
                met[row] = True
                return


sizes = st.tuples(*[st.integers(1, 7)] * 3)


@settings(max_examples=300)
@given(grid=sizes, block=sizes, shared=st.booleans())
def test_every_thread_runs_exactly_once(grid, block, shared):
    visits = np.zeros(np.multiply(grid, block), np.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "WORTH_SHARING_SECONDS", 0 if shared else 1e9)
        launch(count_visits, (visits,), rows=1, grid=grid, block=block)
    assert (visits == 1).all()


@pytest.mark.parametrize(
    ("rows", "block", "blocks"), [(1, None, 1), (129, None, 2), (9, (4, 2), 3)]
)
def test_the_default_grid_covers_the_rows_along_x(rows, block, blocks):
    assert launch_shape(rows, None, block, 0).grid == (blocks, 1, 1)


def test_a_few_rows_of_one_block_run_on_different_cores(always_shared):
    met = np.zeros(3, bool)
    launch(meet, (np.zeros(1, np.int32), 3, met), rows=3)
    assert met.all()


def test_python_runs_while_a_kernel_does():
    arrived, met = np.zeros(1, np.int32), np.zeros(1, bool)
    thread = threading.Thread(target=launch, args=(meet, (arrived, 2, met)), kwargs={"rows": 1})
    thread.start()
    while thread.is_alive() and not arrived[0]:
        thread.join(0.001)
    while thread.is_alive():
        arrived[0] = 2
        thread.join(0.001)
    assert met.all()


def test_a_light_kernel_stays_on_the_callers_thread_until_it_turns_heavy(monkeypatch):
    clock, cost, invitations = [0.0], [1e-6], []
    monkeypatch.setattr(workers, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    monkeypatch.setattr(workers._pool, "invite", lambda job, helpers: invitations.append(helpers))

    def task(plan):
        clock[0] += cost[0]
        return 1

    def helpers_invited(launches):
        invitations.clear()
        with ThreadPoolExecutor(1) as prefetcher:  # the main thread has rules of its own
            for _ in range(launches):
                prefetcher.submit(scheduler.run, task, launch_shape(32, None, None, 0)).result()
        return sum(invitations)

    scheduler = workers.Scheduler(whole_blocks=False)
    assert helpers_invited(10) > 0
    assert helpers_invited(10) == 0
    cost[0] = 0.01
    assert helpers_invited(3) == 4


def test_several_threads_launch_at_once(always_shared):
    def work(width):
        start = np.arange(40 * width, dtype=np.float32)
        for _ in range(40):
            data = start.copy()
            launch(reverse, (data,), rows=len(data), block=width, shared_memory=4 * width)
            np.testing.assert_array_equal(data.reshape(40, width)[:, ::-1].ravel(), start)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [5, 32, 33, 70]))


@pytest.mark.colab
@pytest.mark.parametrize("rows", [256, 255], ids=["success", "index error"])
def test_no_reference_to_an_argument_is_left_even_in_a_cycle(always_shared, rows):
    @cuda.jit
    def fresh(x):
        x[cuda.grid(1)] = abs(min(1, 2.0, 3))

    def launch_and_drop():
        x = np.zeros(rows)
        try:
            launch(fresh, (x,), rows=rows)
        except IndexError:
            assert rows == 255
        return weakref.ref(x)

    gc.disable()
    try:
        assert [launch_and_drop()() for _ in range(50)] == [None] * 50
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_workers_of_its_own_and_needs_no_keras_or_cupy():
    script = """
import os, sys
import numpy as np
from keras_gpu_sources.kernels.cpu import workers
from keras_gpu_sources.kernels.launch import launch
from tests.kernels.test_cpu_threads import meet

def all_meet():
    met = np.zeros(2, bool)
    launch(meet, (np.zeros(1, np.int32), 2, met), rows=2)
    return met.all()

workers.WORTH_SHARING_SECONDS = 0
assert all_meet() and not {"keras", "cupy"} & set(sys.modules)
if os.fork() == 0:
    os._exit(0 if all_meet() else 1)
assert os.wait()[1] == 0
"""
    # As in a sample worker, the package itself then leaves Keras alone.
    processes.run("-c", script, NUMBA_NUM_THREADS=2, KERAS_GPU_SOURCES_WORKER=1)
