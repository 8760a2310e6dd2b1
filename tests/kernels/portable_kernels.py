"""Kernels that Numba's simulator can run too, each with the arguments of one launch.

Run as a script under the simulator, this saves what they leave in their arguments.
"""

import math
import pickle
import sys

import numpy as np
from numba import cuda, float32, int32

TABLE = np.array([[3, 1, 4], [1, 5, 9]], np.int32)
TILE = 4


@cuda.jit
def indices(out):
    x, y, z = cuda.grid(3)
    width, height, depth = cuda.gridsize(3)
    t, b = cuda.threadIdx, cuda.blockIdx
    out[x, y, z, 0] = t.x + 10 * t.y + 100 * t.z
    out[x, y, z, 1] = b.x + 10 * b.y + 100 * b.z
    out[x, y, z, 2] = cuda.blockDim.x + 10 * cuda.blockDim.y + 100 * cuda.blockDim.z
    out[x, y, z, 3] = cuda.gridDim.x + 10 * cuda.gridDim.y + 100 * cuda.gridDim.z
    out[x, y, z, 4] = width + 10 * height + 100 * depth


@cuda.jit(device=True)
def position():
    return cuda.grid(2)


def make_wave(scale):
    @cuda.jit(device=True)
    def shape(value, phase=0.25):
        return scale * math.sin(value + phase) * math.exp(-value) + math.erf(value)

    @cuda.jit
    def wave(out):
        first, column = position()
        stride, _ = cuda.gridsize(2)
        for row in range(first, out.shape[0], stride):
            out[row, column] = shape(row / 7 + column)

    return wave


@cuda.jit
def private_arrays(out):
    table = cuda.const.array_like(TABLE)
    mine = cuda.local.array((2, 3), int32)
    other = cuda.local.array(shape=TILE, dtype=np.float64)
    i = cuda.grid(1)
    for k in range(TILE):
        other[k] = i / (k + 1)
    for k in range(6):
        mine[k // 3, k % 3] = table[k // 3, k % 3] * i
    out[i] = mine[i % 2, i % 3] + other[i % TILE]


@cuda.jit
def tiled_product(a, b, out):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    row, column = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = cuda.local.array(1, float32)
    total[0] = 0
    for start in range(0, a.shape[1], TILE):
        left[x, y] = a[row, start + y]
        right[x, y] = b[start + x, column]
        cuda.syncthreads()
        for k in range(TILE):
            total[0] += left[x, k] * right[k, y]
        cuda.syncthreads()
    out[row, column] = total[0]


@cuda.jit(device=True)
def rotate(value):
    ring = cuda.shared.array(8, int32)
    ring[cuda.threadIdx.x] = value
    cuda.syncthreads()
    value = ring[(cuda.threadIdx.x + 1) % 8]
    cuda.syncthreads()
    return value


@cuda.jit(device=True)
def rotate_often(value, times=2):
    for _ in range(times):
        value = rotate(value)
    return value


@cuda.jit
def nested_barriers(data):
    i = cuda.grid(1)
    data[i] = rotate_often(data[i], 1 + cuda.blockIdx.x) + 100 * rotate_often(i)


@cuda.jit
def reverse(data):
    tile = cuda.shared.array(0, float32)
    i, t = cuda.grid(1), cuda.threadIdx.x
    tile[t] = data[i]
    cuda.syncthreads()
    data[i] = tile[len(tile) - 1 - t]


def launches():
    """Maps a name to (kernel, args, grid, block, shared_memory)."""
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 8, 8)).astype(np.float32)
    return {
        "indices": (indices, (np.zeros((6, 6, 8, 5), np.int32),), (2, 3, 2), (3, 2, 4), 0),
        "closure": (make_wave(2.0), (np.zeros((23, 2)),), (2, 1), (3, 2), 0),
        "other closure": (make_wave(-5.0), (np.zeros((4, 1)),), 1, 3, 0),
        "private arrays": (private_arrays, (np.zeros(12),), 2, 6, 0),
        "tiled product": (tiled_product, (a, b, np.zeros_like(a)), (2, 2), (TILE, TILE), 0),
        "nested barriers": (nested_barriers, (np.arange(24, dtype=np.int32),), 3, 8, 0),
        "dynamic shared memory": (reverse, (np.arange(15, dtype=np.float32),), 3, 5, 20),
    }


if __name__ == "__main__":
    results = {}
    for name, (kernel, args, grid, block, shared_memory) in launches().items():
        kernel[grid, block, 0, shared_memory](*args)
        results[name] = args
    sys.stdout.buffer.write(pickle.dumps(results))
