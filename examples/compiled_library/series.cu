// Stands for a simulator that you already have: a C interface that takes raw pointers, a seed and
// a stream. It knows nothing of keras_gpu_sources. nvcc builds it for a GPU, and any C++ compiler
// for the CPU.
#ifdef __CUDACC__
#define DEVICE __device__
#else
#include <math.h>
#define DEVICE
#endif

typedef unsigned long long uint64;

// SplitMix64.
DEVICE inline uint64 next(uint64& state) {
  uint64 z = state += 0x9E3779B97F4A7C15ull;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ z >> 27) * 0x94D049BB133111EBull;
  return z ^ z >> 31;
}

// Uniform, with mean 0 and variance 1.
DEVICE inline float noise(uint64& state) {
  return (float(next(state) >> 40) / 8388608.0f - 1.0f) * 1.7320508f;
}

// One autoregressive series of variance 1, and the coefficient that made it.
DEVICE inline void make_row(float* series, float* coefficients, int row, int length, uint64 seed) {
  uint64 state = seed + row;
  state = next(state);
  const float coefficient = coefficients[row] = 0.5f * noise(state);
  const float spread = sqrtf(1.0f - coefficient * coefficient);
  float value = noise(state);
  for (int t = 0; t < length; ++t) {
    series[(long long)row * length + t] = value;
    value = coefficient * value + spread * noise(state);
  }
}

#ifdef __CUDACC__
__global__ void make_rows(float* series, float* coefficients, int rows, int length, uint64 seed) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) make_row(series, coefficients, row, length, seed);
}
#endif

#ifndef __CUDACC_RTC__
// Returns 0, or a CUDA error code. On a GPU it only queues the work.
extern "C" int simulate(float* series, float* coefficients, int rows, int length, uint64 seed,
                        void* stream) {
#ifdef __CUDACC__
  make_rows<<<(rows + 127) / 128, 128, 0, static_cast<cudaStream_t>(stream)>>>(
      series, coefficients, rows, length, seed);
  return cudaGetLastError();
#else
  for (int row = 0; row < rows; ++row) make_row(series, coefficients, row, length, seed);
  return 0;
#endif
}
#endif
