"""Kernels that fill a whole array with random numbers, or with states for `numba.cuda.random`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.kernels.random import philox, samplers
from keras_gpu_sources.kernels.random.keys import Key

# The same as `numba.cuda.random.xoroshiro128p_dtype`.
RNG_STATE_DTYPE = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)

# Called as `launch(kernel, args, rows=threads)`.
Launch = Callable[..., None]

_state_words = philox.sampler(philox.Function.RNG_STATE, 4)


def fill_uniform(out: Any, key: Key, launch: Launch) -> None:
    """Sets cell `4 * d + k` of each row to `random.uniform4(key, row, d)[k]`.

    `out` is a C-contiguous float32 array of any rank, whose first axis is the rows.
    """
    _fill(_uniform_kernel, out, key, launch)


def fill_normal(out: Any, key: Key, launch: Launch) -> None:
    """Like `fill_uniform`, from `random.normal4`."""
    _fill(_normal_kernel, out, key, launch)


def fill_rng_states(out: Any, key: Key, per_row: int, launch: Launch) -> None:
    """Seeds `per_row` xoroshiro128+ states for each row, in a 1-D array of `RNG_STATE_DTYPE`.

    Each state is 128 bits of Philox, which puts it at a random place in a period of 2**128.
    Numba's own seeding jumps from one state to the next, so it is serial and runs on the host.
    """
    if out.size:
        launch(_states_kernel, (out, key, per_row), rows=out.size)


def _fill(kernel: Any, out: Any, key: Key, launch: Launch) -> None:
    if out.dtype != np.float32 or not out.flags.c_contiguous:
        raise ValueError(f"`out` must be a C-contiguous float32 array. Received: {out.dtype}")
    if out.size:
        table = out.reshape(out.shape[0], -1)
        # One thread for four cells, so that long rows and short rows are equally parallel.
        draws = (table.shape[1] + 3) // 4
        launch(kernel, (table, key, draws), rows=table.shape[0] * draws)


def _make_kernel(sample4: Any) -> Any:
    @cached
    @cuda.jit
    def fill_random(table: Any, key: Key, draws: int) -> None:
        thread = cuda.grid(1)
        row = thread // draws
        if row < table.shape[0]:
            draw = thread - row * draws
            a, b, c, d = sample4(key, row, draw)
            first = 4 * draw
            left = table.shape[1] - first
            # Spelled out, because a tuple with a running index goes to a GPU's local memory.
            table[row, first] = a
            if left > 1:
                table[row, first + 1] = b
            if left > 2:
                table[row, first + 2] = c
            if left > 3:
                table[row, first + 3] = d

    return fill_random


_uniform_kernel = _make_kernel(samplers.uniform4)
_normal_kernel = _make_kernel(samplers.normal4)


@cached
@cuda.jit
def _states_kernel(states: Any, key: Key, per_row: int) -> None:
    thread = cuda.grid(1)
    if thread < states.shape[0]:
        a, b, c, d = _state_words(key, thread // per_row, thread % per_row, 0)
        states[thread]["s0"] = np.uint64(a) | np.uint64(b) << np.uint64(32)
        states[thread]["s1"] = np.uint64(c) | np.uint64(d) << np.uint64(32)
