// The distributions of <kgs/random.cuh>, which is the file to include. They have the bits of
// kgs.random. A parameter out of range gives NaN or -1.
//
// A product never feeds a sum except through fma or product, so that no compiler fuses the two.
#ifndef KGS_DISTRIBUTIONS_CUH
#define KGS_DISTRIBUTIONS_CUH

#include <kgs/streams.cuh>
#include <kgs/functions.cuh>
#include <kgs/continuous.cuh>
#include <kgs/counts.cuh>

namespace kgs {

// In kgs itself, a call of the user's own poisson(key, ...) would find ours too, through the key.
namespace distributions {

// Uniform on (0, 1): never 0 or 1.
__device__ __forceinline__ double uniform64(Key key, long long row, long long draw,
                                            unsigned lane = 0) {
  const detail::Stream stream = {detail::kUniform64, key, row, draw, lane};
  return detail::to_uniform64(stream.run(0).first);
}

__device__ __forceinline__ double normal64(Key key, long long row, long long draw,
                                           unsigned lane = 0) {
  const detail::Stream stream = {detail::kNormal64, key, row, draw, lane};
  return detail::to_normal64(stream.run(0).first);
}

// Of rate 1, and never 0.
__device__ __forceinline__ float exponential(Key key, long long row, long long draw,
                                             unsigned lane = 0) {
  const detail::Stream stream = {detail::kExponential, key, row, draw, lane};
  return detail::to_exponential(stream.run(0).first);
}

// Of scale 1, and never 0.
__device__ __forceinline__ double gamma(Key key, long long row, long long draw, double shape,
                                        unsigned lane = 0) {
  return detail::draw_gamma({detail::kGamma, key, row, draw, lane}, shape);
}

// Never 0 or 1.
__device__ __forceinline__ double beta(Key key, long long row, long long draw, double a, double b,
                                       unsigned lane = 0) {
  return detail::draw_beta({detail::kBeta, key, row, draw, lane}, a, b);
}

__device__ __forceinline__ long long poisson(Key key, long long row, long long draw, double rate,
                                             unsigned lane = 0) {
  return detail::draw_poisson({detail::kPoisson, key, row, draw, lane}, rate);
}

__device__ __forceinline__ long long binomial(Key key, long long row, long long draw, double n,
                                              double p, unsigned lane = 0) {
  return detail::draw_binomial({detail::kBinomial, key, row, draw, lane}, n, p);
}

// From low to high - 1.
__device__ inline long long integers(Key key, long long row, long long draw, long long low,
                                     long long high, unsigned lane = 0) {
  const detail::Stream stream = {detail::kIntegers, key, row, draw, lane};
  if (low >= high) {
    stream.refuse(double(low), double(high));
    return -1;
  }
  const unsigned long long count = (unsigned long long)high - low;
  for (unsigned long long run = 0;; ++run) {
    const unsigned long long word = stream.run(run).first, rest = word * count;
    if (rest >= count || rest >= (0 - count) % count) return low + __umul64hi(word, count);
  }
}

// An index below count, with a probability in proportion to its weight.
template <class T>
__device__ inline long long categorical(Key key, long long row, long long draw, const T* weights,
                                        long long count, unsigned lane = 0) {
  const detail::Stream stream = {detail::kCategorical, key, row, draw, lane};
  double total = 0.0, least = 0.0;
  for (long long i = 0; i < count; ++i) {
    const double weight = weights[i];
    total += weight;
    least = weight < least ? weight : least;
  }
  if (least < 0.0 || !(0.0 < total && total <= 1.7976931348623157e308)) {
    stream.refuse(least, total);
    return -1;
  }
  const double target = detail::to_uniform64(stream.run(0).first) * total;
  long long chosen = 0;
  double below = 0.0;
  for (long long i = 0; i < count && below <= target; ++i) {
    const double weight = weights[i];
    chosen = weight > 0.0 ? i : chosen;
    below += weight;
  }
  return chosen;
}

}  // namespace distributions

using namespace distributions;

}  // namespace kgs

#endif
