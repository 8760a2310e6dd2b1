"""One kernel in each language that calls every random function."""

import numpy as np
from numba import cuda

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch


@cuda.jit
def all_functions(uniform, normal, uniform4, normal4, bits4, rows, draws, lane, key):
    for row in range(cuda.grid(1), rows, cuda.gridsize(1)):
        for draw in range(draws):
            uniform[row, draw, 0] = kgs.random.uniform(key, row, draw, lane)
            normal[row, draw, 0] = kgs.random.normal(key, row, draw, lane=lane)
            for k in range(4):
                uniform4[row, draw, k] = kgs.random.uniform4(key, row, draw, lane)[k]
                normal4[row, draw, k] = kgs.random.normal4(key, row, draw, lane)[k]
                bits4[row, draw, k] = kgs.random.bits4(key, row, draw, lane)[k]


all_functions_in_c = kgs.CudaKernel(
    """
#include <kgs/random.cuh>
__global__ void all_functions(float* uniform, float* normal, float4* uniform4, float4* normal4,
                              uint4* bits4, int rows, int draws, unsigned lane, kgs::Key key) {
  for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x)
    for (int draw = 0; draw < draws; ++draw) {
      const int i = row * draws + draw;
      uniform[i] = kgs::uniform(key, row, draw, lane);
      normal[i] = kgs::normal(key, row, draw, lane);
      uniform4[i] = kgs::uniform4(key, row, draw, lane);
      normal4[i] = kgs::normal4(key, row, draw, lane);
      bits4[i] = kgs::bits4(key, row, draw, lane);
    }
}
""",
    "all_functions",
)


def outputs(rows, draws, xp=np):
    return {
        name: xp.empty((rows, draws, 4 if "4" in name else 1), "uint32" if "bits" in name else "f4")
        for name in ("uniform", "normal", "uniform4", "normal4", "bits4")
    }


def draw_all(kernel, key, rows, draws, lane=0, xp=np, **options):
    arrays = outputs(rows, draws, xp)
    launch(kernel, (*arrays.values(), rows, draws, lane, key), rows=rows, **options)
    return arrays
