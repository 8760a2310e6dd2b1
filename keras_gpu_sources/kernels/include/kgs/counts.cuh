// Poisson and binomial numbers. A part of <kgs/random.cuh>, which follows
// distributions/counts.py step for step. That file explains the methods.
#ifndef KGS_COUNTS_CUH
#define KGS_COUNTS_CUH

namespace kgs {
namespace detail {

// Functions, since NVRTC would give a constexpr double a place in every kernel's module.
__device__ constexpr double largest_count() { return 1e15; }
__device__ constexpr double small_mean() { return 10.0; }
__device__ constexpr double longest_search() { return 80.0; }
__device__ constexpr double near_mode() { return 16.0; }

__device__ inline double search(const Stream& stream, double u, double first, double a, double b,
                                double last) {
  for (unsigned long long run = 1;; ++run) {
    double k = 0.0, mass = first, left = u - first;
    while (left > 0.0 && k < last) {
      k += 1.0;
      const double ratio = a / k - b;
      left = fma(-mass, ratio, left);
      mass *= ratio;
    }
    if (left <= 0.0) return k;
    u = to_uniform64(stream.run(run).first);
  }
}

struct Proposal {
  double step, edge, v;
};

__device__ __forceinline__ Proposal propose(Words words, double a, double b, double centre) {
  const double u = to_uniform64(words.first) - 0.5, edge = 0.5 - fabs(u);
  const double step = fma((a + a) / edge + b, u, centre);
  const double far = 2 * largest_count();
  return {fabs(step) > far ? -far : floor(step), edge, to_uniform64(words.second)};
}

__device__ inline long long draw_poisson(const Stream& stream, double rate) {
  if (!(0.0 <= rate && rate <= largest_count())) {
    stream.refuse(rate, 0.0);
    return -1;
  }
  if (rate < small_mean()) {
    const double u = to_uniform64(stream.run(0).first);
    if (u <= 1.0 - rate) return 0;
    return (long long)search(stream, u, own_exp(-rate), rate, 0.0, longest_search());
  }
  const double b = fma(2.53, sqrt(rate), 0.931), a = fma(0.02483, b, -0.059);
  const double sure = 0.9091 - 3.55 / (b - 2.0), mode = floor(rate);
  for (unsigned long long run = 0;; ++run) {
    const Proposal next = propose(stream.run(run), a, b, rate - mode + 0.43);
    const double k = mode + next.step, edge = next.edge;
    if (edge >= 0.07 && next.v <= sure) return (long long)k;
    if (k >= 0.0 && (edge >= 0.013 || next.v <= edge)) {
      const double height = next.v * (1.1352 + 1.1442 / (b - 3.4)) / (a / (edge * edge) + b);
      const Mass mass = poisson_mass(k, rate);
      if (own_log(height * height * mass.width) <= -2.0 * mass.exponent) return (long long)k;
    }
  }
}

__device__ inline bool is_below_mass(double height, double k, double mode, double n, double p) {
  if (fabs(k - mode) <= near_mode()) {
    const double q = 1.0 - p, last = k < mode ? mode : k;
    double above = 1.0, below = 1.0, i = k < mode ? k : mode;
    while (i < last) {
      above *= (n - i) * p;
      i += 1.0;
      below *= i * q;
    }
    return k < mode ? height * above <= below : height * below <= above;
  }
  double exponent = 0.0, square = height * height;
  for (int side = 0; side < 2; ++side) {
    const double mean = side ? fma(-n, p, n) : product(n, p);
    const Mass own = poisson_mass(side ? n - k : k, mean);
    const Mass top = poisson_mass(side ? n - mode : mode, mean);
    exponent += own.exponent - top.exponent;
    square *= own.width / top.width;
  }
  return own_log(square) <= -2.0 * exponent;
}

__device__ inline double binomial_by_rejection(const Stream& stream, double n, double p) {
  const double deviation = sqrt(n * p * (1.0 - p)), b = fma(2.53, deviation, 1.15);
  const double a = fma(0.01, p, fma(0.0248, b, -0.0873));
  const double sure = 0.92 - 4.2 / b, mode = floor(fma(n, p, p));
  for (unsigned long long run = 0;; ++run) {
    const Proposal next = propose(stream.run(run), a, b, fma(n, p, 0.5 - mode));
    const double k = mode + next.step, edge = next.edge;
    if (edge >= 0.07 && next.v <= sure) return k;
    if (0.0 <= k && k <= n) {
      const double cover = (2.83 + 5.1 / b) * deviation;
      if (is_below_mass(next.v * cover / (a / (edge * edge) + b), k, mode, n, p)) return k;
    }
  }
}

__device__ inline double binomial_by_search(const Stream& stream, double n, double p) {
  const double u = to_uniform64(stream.run(0).first), q = 1.0 - p;
  if (n == 1.0) return u > q ? 1.0 : 0.0;
  if (u <= fma(-n, p, 1.0)) return 0.0;
  const double log_q = own_log(q) + ((1.0 - q) - p) / q, odds = p / q;
  const double last = fmin(n, longest_search());
  return search(stream, u, own_exp(n * log_q), fma(n, odds, odds), odds, last);
}

__device__ inline long long draw_binomial(const Stream& stream, double n, double p) {
  if (!(0.0 <= n && n <= largest_count() && 0.0 <= p && p <= 1.0 && n == floor(n))) {
    stream.refuse(n, p);
    return -1;
  }
  const double rarer = p > 0.5 ? 1.0 - p : p;
  const double k = n * rarer >= small_mean() ? binomial_by_rejection(stream, n, rarer)
                                             : binomial_by_search(stream, n, rarer);
  return (long long)(p > 0.5 ? n - k : k);
}

}  // namespace detail
}  // namespace kgs

#endif
