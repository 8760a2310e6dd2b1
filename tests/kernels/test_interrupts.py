"""Ctrl-C ends a long launch on the CPU. Each kernel here would run for about a minute."""

import signal
import threading
import time

import numpy as np
import pytest
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key

pytestmark = pytest.mark.once

ROWS, MANY = 1 << 13, 1 << 20


@cuda.jit
def independent(done, rounds, key):
    i, total = cuda.grid(1), 0.0
    for draw in range(rounds):
        total += kgs.random.uniform(key, i, draw)
    done[i] = total


@cuda.jit
def cooperative(done, rounds, key):
    i, total = cuda.grid(1), 0.0
    for draw in range(rounds):
        total += kgs.random.uniform(key, i, draw)
    cuda.syncthreads()
    done[i] = total


def in_c(barrier):
    code = f"""#include <kgs/random.cuh>
    __global__ void k(float* done, int rounds, kgs::Key key) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float total = 0;
      for (int draw = 0; draw < rounds; ++draw) total += kgs::uniform(key, i, draw);
      {barrier}
      done[i] = total;
    }}"""
    return kgs.CudaKernel(code, "k")


def interrupt_once_begun(done):
    def press():
        while not done.any():
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()


@pytest.mark.parametrize(
    "kernel",
    [independent, cooperative, in_c(""), in_c("__syncthreads();")],
    ids=["numba", "numba with a barrier", "c", "c with a barrier"],
)
def test_on_the_main_thread_after_launches_that_were_light(kernel):
    done, key = np.zeros(ROWS, "float32"), make_key(0, 0, 0, 0)
    for _ in range(20):
        launch(kernel, (done, 0, key), rows=ROWS, block=2)
    interrupt_once_begun(done)
    with pytest.raises(KeyboardInterrupt):
        launch(kernel, (done, MANY, key), rows=ROWS, block=2)
    stopped_at = np.count_nonzero(done)
    assert stopped_at < ROWS // 40  # less than one of the shares that the cores take

    after = np.zeros_like(done)
    launch(kernel, (after, 1, key), rows=ROWS, block=2)
    assert after.all()
    assert np.count_nonzero(done) == stopped_at  # nothing of it still runs


def test_a_long_launch_that_is_not_interrupted_does_all_its_work():
    done = np.zeros(256, "float32")
    for rounds in (0, 0, 0, MANY // 4, MANY // 4):
        done[:] = 0
        launch(independent, (done, rounds, make_key(0, 0, 0, 0)), rows=256)
        np.testing.assert_allclose(done, rounds / 2, rtol=0.01)


def test_on_the_prefetch_thread():
    rounds, done = [0], np.zeros(ROWS, "float32")

    def routine(batch):
        batch.launch(independent, done, rounds[0], batch.new_key())
        return batch.zeros(batch.size)

    source = kgs.DeviceSource(routine, batch_size=ROWS, num_batches=1, device="cpu")
    list(source)
    rounds[0] = MANY
    interrupt_once_begun(done)
    with pytest.raises(KeyboardInterrupt):
        list(source)
    rounds[0], reached = 0, np.count_nonzero(done)
    began = time.monotonic()
    assert len(list(source)) == 1
    assert reached < ROWS // 40 and time.monotonic() - began < 10
