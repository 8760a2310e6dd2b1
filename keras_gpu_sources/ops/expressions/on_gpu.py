"""The CUDA kernel of a program of expressions, with a thread for each sample."""

from typing import Any

from keras_gpu_sources.kernels.cache.entries import cached
from keras_gpu_sources.kernels.numba.optional_cuda import cuda
from keras_gpu_sources.ops.expressions import STEP_WORDS
from keras_gpu_sources.ops.expressions.kernel import evaluate


@cached
@cuda.jit
def kernel(values: Any, program: Any, states: Any, inputs: Any, replica: int, count: int) -> None:
    i = cuda.grid(1)
    if i < count:
        shape = program.shape[0] // STEP_WORDS, count
        evaluate(values, program, states, inputs, replica, shape, (i, i + 1))
