"""CUDA C kernels that the tests run on the CPU, and compile for a GPU."""

import numpy as np

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.random.keys import make_key

_CODE = """
#include <kgs/random.cuh>

__global__ void philox(uint4* words, unsigned k0, unsigned k1, kgs::Key key, long long row,
                       long long draw) {
  words[0] = kgs::detail::philox(words[0], k0, k1);
  words[1] = kgs::bits4(key, row, draw);
}

extern "C" __global__ void visit(int* __restrict__ visits, int* totals, float* real) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, width = gridDim.x * blockDim.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y, height = gridDim.y * blockDim.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z, i = (z * height + y) * width + x;
  visits[i] += 1 + x + 10 * y + 100 * z;
  atomicAdd(totals, 1);
  atomicMax(totals + 1, i);
  atomicMin(totals + 2, i);
  atomicAdd(real, 0.5f);
}

__global__ void maths(float* out, float x) {
  const float nan = __int_as_float(0x7FFFFFFF);
  out[0] = __expf(x), out[1] = logf(x), out[2] = rsqrtf(x), out[3] = pow(x, 2.5f);
  out[4] = erff(x), out[5] = normcdff(x);
  sincosf(x, out + 6, out + 7);
  out[8] = sinpif(x), out[9] = exp10f(x), out[10] = __saturatef(x + 1);
  out[11] = max(x, nan), out[12] = min(nan, x), out[13] = sizeof(sqrt(x));
}

typedef float real;
typedef unsigned long long uint64_t;
struct Pair { float a; int b; };

__global__ void scalars(double* out, real a, const double b, short c, uint64_t d, bool e,
                        kgs::Key key, Pair pair, const float4* absent) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e;
  out[5] = key.offset, out[6] = pair.a + pair.b, out[7] = absent == nullptr;
}
"""
philox, visit, maths, scalars = (
    kgs.CudaKernel(_CODE, name) for name in ("philox", "visit", "maths", "scalars")
)

_PAIR = np.array([(0.25, 2)], [("a", "f4"), ("b", "i4")])[0]
SCALARS = (0.5, 3, np.int64(-7), 2**63, True, make_key(0, 0, 0, offset=11), _PAIR, None)
SCALARS_SEEN = [0.5, 3, -7, 2**63, 1, 11, 2.25, 1]

block_sum = kgs.CudaKernel(
    """
template <class T>
__device__ T sum_over_block(T value) {
  __shared__ T partial[64];
  partial[threadIdx.x] = value;
  for (int half = 32; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  return partial[0];
}

template <class T>
__global__ void block_sum(T* data, T* sums) {
  extern __shared__ double tile[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = data[i];
  const T sum = sum_over_block(data[i]);
  data[i] = tile[blockDim.x - 1 - threadIdx.x];
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
""",
    "block_sum<double>",
)


# From the table of vector types in NVIDIA's programming guide.
ALIGNMENTS = {
    **{"char2": 2, "char3": 1, "char4": 4, "short2": 4, "short3": 2, "short4": 8},
    **{"int2": 8, "int3": 4, "int4": 16, "float2": 8, "float3": 4, "float4": 16},
    **{"longlong2": 16, "longlong4": 16, "double2": 16, "double3": 8, "double4": 16},
}
layouts = kgs.CudaKernel(
    "template <class T> struct Tagged { char tag; T value; };\n__global__ void layouts(int* out) {"
    + "".join(f"*out++ = alignof({name}); *out++ = sizeof(Tagged<{name}>);" for name in ALIGNMENTS)
    + "}",
    "layouts",
)

turn = kgs.CudaKernel(
    """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__global__ void turn(int* data) {
  __shared__ int tile[12];
  cg::thread_block block = cg::this_thread_block();
  data += block.group_index().x * block.size();
  tile[block.thread_rank()] = data[block.thread_rank()];
  cg::sync(block);
  const int other = tile[block.size() - 1 - block.thread_rank()];
  block.sync();
  data[block.thread_rank()] = other;
}
""",
    "turn",
)

on_complex = kgs.CudaKernel(
    """
#include <cupy/complex.cuh>

__global__ void on_complex(complex<double>* out, const complex<float>* in, complex<double> w) {
  const complex<float> z = *in;
  out[0] = complex<double>(z) * w + 2.0, out[1] = 1.0f / z, out[2] = exp(w);
  out[3] = complex<double>(abs(z), arg(w)), out[4] = -conj(w), out[5] = pow(w, 2.5);
  out[6] = z, out[6] += 1.0, out[6] *= w;
  out[7] = complex<double>(z != conj(z) && z == z, alignof(complex<double>));
}
""",
    "on_complex",
)

odds = kgs.CudaKernel(
    """
__global__ void odds(int* out, const short1* table, unsigned wide) {
  out[0] = __umul24(wide, 3), out[1] = __mul24(wide, 3);
  out[2] = table[1].x, out[3] = make_short1(7).x;
}
""",
    "odds",
)
