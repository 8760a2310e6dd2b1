// The random words of one call of a distribution. A part of <kgs/random.cuh>.
#ifndef KGS_STREAMS_CUH
#define KGS_STREAMS_CUH

namespace kgs {
namespace detail {

enum Law : unsigned long long {
  kUniform64, kNormal64, kExponential, kIntegers, kCategorical, kPoisson, kBinomial, kGamma, kBeta
};

struct Words {
  unsigned long long first, second;
};

struct Stream {
  Law law;
  Key key;
  long long row, draw;
  unsigned lane;

  __device__ __forceinline__ Words run(unsigned long long number) const {
    const Key own = {key.bits ^ law << 32 ^ number, key.offset};
    const uint4 w = words(kDistributions, own, row, draw, lane);
    return {(unsigned long long)w.y << 32 | w.x, (unsigned long long)w.w << 32 | w.z};
  }

  // Tells kgs.check, which defines the macro, of parameters out of range.
  __device__ __forceinline__ void refuse(double first, double second) const {
#ifdef KGS_RANGE_RECORD
    unsigned long long* record = (unsigned long long*)KGS_RANGE_RECORD;
    if (atomicCAS(record, 0ull, 1ull) == 0) {
      record[1] = law;
      record[2] = key.offset + row;
      record[3] = draw;
      record[4] = __double_as_longlong(first);
      record[5] = __double_as_longlong(second);
    }
#endif
  }
};

__device__ __forceinline__ double to_uniform64(unsigned long long word) {
  return __longlong_as_double(word >> 12 | 1023ull << 52) - 0.9999999999999999;  // 1 - 2^-53
}

__device__ __forceinline__ float to_exponential(unsigned long long word) {
  const float scale = 1.0f / 9223372036854775808.0f;
  const float t = fmaf(float((long long)(word >> 1)), scale, 0.5f * scale);
  const float x = fmaf(float((long long)(~word >> 1)), scale, 0.5f * scale);
  return fmaf(minus_log2(t, &x), 0.6931472f, 0.0f);
}

}  // namespace detail
}  // namespace kgs

#endif
