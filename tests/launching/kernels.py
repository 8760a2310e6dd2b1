"""Kernels as a user of `kgs.ops.launch` writes them, and each backend's ways to run a function."""

import enum
from typing import NamedTuple

import keras
import numpy as np
from numba import cuda, float32

import keras_gpu_sources as kgs
from tests.sources.helpers import BACKEND


@cuda.jit
def affine(x, out, scale, shift):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for j in range(x.shape[1]):
            out[i, j] = scale * x[i, j] + shift


@cuda.jit
def reverse_blocks(x):
    tile = cuda.shared.array(4, float32)
    tile[cuda.threadIdx.x] = x[cuda.grid(1)]
    cuda.syncthreads()
    x[cuda.grid(1)] = tile[3 - cuda.threadIdx.x]


@cuda.jit
def add_reversed(first, second, x):
    if cuda.grid(1) == 0:
        for i in range(x.shape[0]):
            first[i] += x[-1 - i]
            second[i] -= x[-1 - i]


@cuda.jit
def add_noise(images, out, sigma, key):
    cells = images.shape[1] * images.shape[2] * images.shape[3]
    row, cell = divmod(cuda.grid(1), cells)
    if row < images.shape[0]:
        pixel, c = divmod(cell, images.shape[3])
        y, x = divmod(pixel, images.shape[2])
        out[row, y, x, c] = images[row, y, x, c] + sigma * kgs.random.normal(key, row, cell)


class Sign(enum.Enum):
    PLUS = 1
    MINUS = 2


class Options(NamedTuple):
    sign: Sign
    is_on: bool
    big: int


@cuda.jit
def with_tuples(arrays, options):
    x, out = arrays
    i = cuda.grid(1)
    if i < x.shape[0] and options.is_on:
        out[i] = (options.big - 2**60) * (x[i] if options.sign == Sign.PLUS else -x[i])


C_AFFINE = """
extern "C" __global__ void affine(const float* x, float* out, int n, float scale, float* unused) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = scale * x[i] + (unused ? 100 : 1);
}"""
c_affine = kgs.CudaKernel(C_AFFINE, "affine")
c_scribble = kgs.CudaKernel(
    """
    #include <kgs/random.cuh>
    __global__ void scribble(float* out, float* x, kgs::Key key) {
        x[threadIdx.x] += 1;
        out[threadIdx.x] = x[threadIdx.x] + kgs::uniform(key, threadIdx.x, 0);
    }""",
    "scribble",
)


@keras.saving.register_keras_serializable("tests")
class KernelNoise(kgs.layers.PixelLayer):
    def __init__(self, sigma, **kwargs):
        super().__init__(**kwargs)
        self.sigma = sigma

    def transform(self, images, draws):
        out, cells = kgs.ops.Out(images.shape), int(np.prod(images.shape[1:]))
        return kgs.ops.launch(
            add_noise, images, out, self.sigma, draws.key(), threads_per_row=cells
        )[0]


def _tensorflow_modes():
    import tensorflow as tf

    def any_batch(function, **options):
        def run(*tensors):
            specs = [
                tf.TensorSpec((None, *x.shape[1:]) if x.ndim else (), x.dtype) for x in tensors
            ]
            return tf.function(function, input_signature=specs, **options)(*tensors)

        return run

    return {"graph": any_batch, "xla": lambda function: any_batch(function, jit_compile=True)}


def _jax_modes():
    import jax

    def in_scan(function):
        def run(*tensors):
            stacked = [x[None] for x in tensors]
            results = jax.lax.scan(lambda _, xs: (None, function(*xs)), None, stacked)[1]
            return [result[0] for result in results]

        return run

    return {"jit": jax.jit, "scan": in_scan}


def _torch_modes():
    import torch

    def compiled(function):
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    return {"compile": compiled}


_MODES = {"tensorflow": _tensorflow_modes, "jax": _jax_modes, "torch": _torch_modes}
MODES = {"eager": lambda function: function, **_MODES[BACKEND]()}
