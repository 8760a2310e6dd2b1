// Stateless random numbers for CUDA C kernels, with the same bits as kgs.random.
//
// Every bit is frozen. The transforms use only operations that IEEE 754 fixes exactly, and
// spell out each FMA, so no compiler flag changes a result. philox.py explains the method.
#ifndef KGS_RANDOM_CUH
#define KGS_RANDOM_CUH

namespace kgs {

// Comes from batch.new_key(). Take it by value.
struct Key {
  unsigned long long bits;
  unsigned long long offset;
};

namespace detail {

enum Function : unsigned { kBits4, kUniform, kNormal, kUniform4, kNormal4, kDistributions = 6 };

__device__ __forceinline__ uint4 philox(uint4 c, unsigned k0, unsigned k1) {
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long p0 = 0xD2511F53ull * c.x, p2 = 0xCD9E8D57ull * c.z;
    c = make_uint4(unsigned(p2 >> 32) ^ c.y ^ k0, unsigned(p2),
                   unsigned(p0 >> 32) ^ c.w ^ k1, unsigned(p0));
    k0 += 0x9E3779B9u;
    k1 += 0xBB67AE85u;
  }
  return c;
}

__device__ __forceinline__ uint4 words(Function function, Key key, unsigned long long row,
                                       unsigned long long draw, unsigned lane) {
  row += key.offset;
  const unsigned rest =
      (unsigned(draw >> 32) & 0xFFFFu) | (unsigned(row >> 32) & 0xFFFu) << 16 | function << 28;
  return philox(make_uint4(unsigned(draw), unsigned(row), lane, rest), unsigned(key.bits),
                unsigned(key.bits >> 32));
}

__device__ __forceinline__ float horner(float, float total) { return total; }

template <class... Rest>
__device__ __forceinline__ float horner(float x, float total, float next, Rest... rest) {
  return horner(x, fmaf(total, x, next), rest...);
}

__device__ __forceinline__ float to_uniform(unsigned word) {
  const float scale = 1.0f / 4294967296.0f;
  return fmaf(float(word < 0xFFFFFF00u ? word : 0xFFFFFF00u), scale, 0.5f * scale);
}

__device__ __forceinline__ float fraction(unsigned word) {
  const float scale = 1.0f / 2147483648.0f;
  return fmaf(float(int(word & 0x7FFFFFFFu)), scale, 0.5f * scale);
}

// `complement` is 1 - value, which has the digits that a value near 1 has lost.
__device__ __forceinline__ float minus_log2(float value, const float* complement = nullptr) {
  const int bits = __float_as_int(value), exponent = (bits - 0x3F3504F3) >> 23;
  const float r = complement && exponent == 0
                      ? 0.0f - *complement
                      : __int_as_float(bits - exponent * (1 << 23)) - 1.0f;
  const float slope = horner(r, 0.14587063f, -0.23680559f, 0.2499896f, -0.28671914f, 0.36009642f,
                             -0.48093888f, 0.72135687f, -1.4426948f);
  return fmaf(r, slope, float(-exponent));
}

__device__ __forceinline__ float to_normal(unsigned word) {
  const float t = fraction(word), x = fraction(~word), w = minus_log2(fmaf(t, x, t));
  float ratio;
  if (w < 8.0f) {
    ratio = horner(w - 4.0f, -3.794976e-10f, 4.4746254e-10f, 5.1853657e-08f, -4.053945e-07f,
                   -2.2228367e-06f, 6.796707e-05f, -0.00048026105f, -0.0034692711f, 0.23928215f,
                   2.2179198f);
  } else {
    ratio = horner(w - 20.0f, 2.0973827e-14f, -2.3407627e-13f, -3.3146001e-12f, 4.9000817e-11f,
                   -8.077848e-10f, 3.5262033e-08f, -1.168253e-06f, 3.931877e-05f, -0.0016329477f,
                   0.13276578f, 5.035408f);
  }
  return __uint_as_float(__float_as_uint(x * ratio) | (word & 0x80000000u));
}

}  // namespace detail

// Uniform on (0, 1): never 0 or 1.
__device__ __forceinline__ float uniform(Key key, long long row, long long draw,
                                         unsigned lane = 0) {
  return detail::to_uniform(detail::words(detail::kUniform, key, row, draw, lane).x);
}

// Standard normal.
__device__ __forceinline__ float normal(Key key, long long row, long long draw,
                                        unsigned lane = 0) {
  return detail::to_normal(detail::words(detail::kNormal, key, row, draw, lane).x);
}

// Four independent values from one run of the generator.
__device__ __forceinline__ float4 uniform4(Key key, long long row, long long draw,
                                           unsigned lane = 0) {
  using detail::to_uniform;
  const uint4 w = detail::words(detail::kUniform4, key, row, draw, lane);
  return make_float4(to_uniform(w.x), to_uniform(w.y), to_uniform(w.z), to_uniform(w.w));
}

__device__ __forceinline__ float4 normal4(Key key, long long row, long long draw,
                                          unsigned lane = 0) {
  using detail::to_normal;
  const uint4 w = detail::words(detail::kNormal4, key, row, draw, lane);
  return make_float4(to_normal(w.x), to_normal(w.y), to_normal(w.z), to_normal(w.w));
}

__device__ __forceinline__ uint4 bits4(Key key, long long row, long long draw, unsigned lane = 0) {
  return detail::words(detail::kBits4, key, row, draw, lane);
}

}  // namespace kgs

#include <kgs/distributions.cuh>

#endif
