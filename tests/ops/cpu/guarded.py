"""Runs the comparisons with each array, and the scratch rows, against a page that kills at a touch.

python -m tests.ops.cpu.guarded SEEDS [overrun]
"""

import ctypes
import itertools
import mmap
import random
import sys

import keras
import llvmlite.binding as llvm
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.ops.cpu import calling
from keras_gpu_sources.ops.native import native
from tests.ops.cpu import comparisons

PAGE, ADDRESS = mmap.PAGESIZE, ctypes.c_void_p
libc, sides = ctypes.CDLL(None), random.Random(0)
scratch, is_out_of_memory = {}, False


def guarded(shape, dtype, missing_bytes=0):
    """Zeros that either start or end at a guard."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for at in (0, PAGE + room):
        assert not libc.mprotect(ADDRESS(memory.ctypes.data + at), ctypes.c_size_t(PAGE), 0)
    at_the_end = missing_bytes or sides.random() < 0.7
    return np.ndarray(shape, dtype, memory, PAGE + (room - size + missing_bytes) * bool(at_the_end))


def on_host(x, plain=native.on_host):
    copy = guarded((values := plain(x)).shape, values.dtype)
    copy[...] = values
    return copy


@ctypes.CFUNCTYPE(ADDRESS, ctypes.c_size_t, ctypes.c_size_t)
def calloc(count, size):
    if is_out_of_memory:
        return None
    memory = guarded(count * size, np.uint8)
    scratch[memory.ctypes.data] = memory
    return memory.ctypes.data


@ctypes.CFUNCTYPE(None, ADDRESS)
def free(address):
    if scratch.pop(address, None) is None:
        libc.free(ADDRESS(address))


def every_routine(x):
    yield kgs.layers.GaussianBlur(1.0), x
    yield kgs.layers.RandomRotation(0.1), x
    yield kgs.layers.Resizing(3, 4), x
    yield kgs.layers.RandomHue(0.1), x


def main(seeds, overrun=False):
    global is_out_of_memory
    for name, function in (("calloc", calloc), ("free", free)):
        llvm.add_symbol(name, ctypes.cast(function, ADDRESS).value)
    native.on_host = on_host
    calling.empty = lambda shape, dtype: guarded(shape, dtype, 4 if overrun else 0)
    for name, seed in itertools.product(comparisons.CASES, range(int(seeds))):
        print(name, seed, flush=True)  # the last one names a crash
        comparisons.compare(name, seed)
    assert not scratch

    is_out_of_memory = True
    for layer, x in every_routine(keras.ops.ones((2, 5, 6, 3))):
        with pytest.raises(MemoryError, match="No memory is left"):
            layer(x)


if __name__ == "__main__":
    main(*sys.argv[1:])
