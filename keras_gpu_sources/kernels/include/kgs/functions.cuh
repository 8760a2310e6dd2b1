// Mathematical functions whose last bit depends on no library. A part of <kgs/random.cuh>, which
// follows distributions/functions.py step for step.
#ifndef KGS_FUNCTIONS_CUH
#define KGS_FUNCTIONS_CUH

namespace kgs {
namespace detail {

// a * b, in a form that no compiler fuses with a later sum.
__device__ __forceinline__ double product(double a, double b) { return fma(a, b, 0.0); }

__device__ __forceinline__ double estrin(double, const double (&terms)[1]) { return terms[0]; }

// A polynomial, with the highest power first.
template <int N>
__device__ __forceinline__ double estrin(double x, const double (&terms)[N]) {
  double next[(N + 1) / 2] = {terms[0]};
#pragma unroll
  for (int i = N % 2; i < N; i += 2) next[(i + 1) / 2] = fma(terms[i], x, terms[i + 1]);
  return estrin(x * x, next);
}

__device__ __forceinline__ double atanh_rest(double square) {
  const double terms[] = {2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13,
                          2.0 / 11, 2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3};
  return estrin(square, terms);
}

// For a positive, normal x.
__device__ __forceinline__ double own_log(double x) {
  const long long bits = __double_as_longlong(x), exponent = (bits - 0x3FE6A09E667F3BCDll) >> 52;
  const double mantissa = __longlong_as_double(bits - exponent * (1ll << 52));
  const double s = (mantissa - 1.0) / (mantissa + 1.0), square = s * s;
  return fma(double(exponent), 0.6931471805599453, s * fma(square, atanh_rest(square), 2.0));
}

// For an x of at most 0. It gives 0 in place of a number that is not normal.
__device__ __forceinline__ double own_exp(double x) {
  if (x < -708.0) return 0.0;
  const double rounder = 6755399441055744.0, rounded = fma(x, 1.4426950408889634, rounder);
  const double exponent = rounded - rounder;
  const double r = fma(exponent, -2.3190468138462996e-17, fma(exponent, -0.6931471805599453, x));
  const double terms[] = {1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
                          1.0 / 362880,     1.0 / 40320,     1.0 / 5040,     1.0 / 720,
                          1.0 / 120,        1.0 / 24,        1.0 / 6,        1.0 / 2,
                          1.0,              1.0};
  const unsigned long long scale = (unsigned long long)__double_as_longlong(rounded) << 52;
  return __longlong_as_double(__double_as_longlong(estrin(r, terms)) + scale);
}

// x * log(x / mean) + mean - x, with all its digits even where the terms nearly cancel.
__device__ __forceinline__ double deviance(double x, double mean) {
  const double gap = x - mean, s = gap / (x + mean), square = s * s;
  if (fabs(s) < 0.1716) return product(s, fma(x * square, atanh_rest(square), gap));
  return fma(x, own_log(x / mean), -gap);
}

// A probability, as exp(-exponent) / sqrt(width).
struct Mass {
  double exponent, width;
};

__device__ inline Mass poisson_mass(double k, double mean) {
  if (k < 16.0) {
    double factorial = 1.0;
    for (int factor = 2; factor <= int(k); ++factor) factorial *= factor;
    return {fma(-k, own_log(mean), mean), factorial * factorial};
  }
  const double inverse = 1.0 / k;
  const double stirling[] = {1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12};
  return {fma(inverse, estrin(inverse * inverse, stirling), deviance(k, mean)),
          6.283185307179586 * k};
}

}  // namespace detail
}  // namespace kgs

#endif
