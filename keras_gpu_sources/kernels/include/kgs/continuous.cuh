// Normal, gamma and beta numbers, in double precision. A part of <kgs/random.cuh>, which follows
// distributions/continuous.py step for step. That file explains the methods.
#ifndef KGS_CONTINUOUS_CUH
#define KGS_CONTINUOUS_CUH

namespace kgs {
namespace detail {

__device__ __forceinline__ double not_a_number() { return __longlong_as_double(0x7FF8ll << 48); }

__device__ __forceinline__ double above_zero(double x) {
  const double smallest = 2.2250738585072014e-308;
  return x > smallest ? x : smallest;
}

__device__ __forceinline__ bool is_shape(double x) { return 1e-300 <= x && x <= 1e300; }

__device__ inline double to_normal64(unsigned long long word) {
  const double u = to_uniform64(word) - 0.5;
  if (fabs(u) <= 0.425) {
    const double above[] = {2509.0809287301227, 33430.57558358813, 67265.7709270087,
                            45921.95393154987,  13731.69376550946, 1971.5909503065513,
                            133.14166789178438, 3.3871328727963665};
    const double below[] = {5226.495278852854,  28729.085735721943, 39307.89580009271,
                            21213.794301586597, 5394.196021424751,  687.1870074920579,
                            42.31333070160091,  1.0};
    const double r = fma(-u, u, 0.180625);
    return u * estrin(r, above) / estrin(r, below);
  }
  const double r = sqrt(-own_log(0.5 - fabs(u)));
  if (r <= 5.0) {
    const double above[] = {0.0007745450142783414, 0.022723844989269184, 0.2417807251774506,
                            1.2704582524523684,    3.6478483247632045,   5.769497221460691,
                            4.630337846156546,     1.4234371107496835};
    const double below[] = {1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457,
                            0.14810397642748008,    0.6897673349851,       1.6763848301838038,
                            2.053191626637759,      1.0};
    return copysign(estrin(r - 1.6, above) / estrin(r - 1.6, below), u);
  }
  const double above[] = {2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784,
                          0.026532189526576124,   0.29656057182850487,    1.7848265399172913,
                          5.463784911164114,      6.657904643501103};
  const double below[] = {2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05,
                          0.0007868691311456133,  0.014875361290850615,  0.1369298809227358,
                          0.599832206555888,      1.0};
  return copysign(estrin(r - 5.0, above) / estrin(r - 5.0, below), u);
}

__device__ inline double large_gamma(const Stream& stream, double shape, unsigned long long run) {
  const double d = shape - 1.0 / 3, c = 1.0 / sqrt(9.0 * d);
  for (;; run += 2) {
    const Words words = stream.run(run);
    const double z = to_normal64(words.first), u = to_uniform64(words.second);
    const double root = fma(c, z, 1.0), square = z * z;
    if (root > 0.0) {
      const double x = product(d * root, root * root);
      if (u < fma(-0.0331 * square, square, 1.0)) return x;
      if (own_log(u) < fma(0.5, square, -deviance(d, x))) return x;
    }
  }
}

__device__ inline double small_gamma(const Stream& stream, double shape, unsigned long long run) {
  const double tail_area = 1.2130613194252668;
  const double area = fma(shape, tail_area, 1.0), power = 1.0 / shape;
  for (;; run += 2) {
    const Words words = stream.run(run);
    const double u = to_uniform64(words.first), v = to_uniform64(words.second);
    if (u * area <= 1.0) {
      const double twice = own_exp(own_log(u * area) * power);
      if (v * (4.0 + twice) <= 4.0 - twice || v <= own_exp(-0.5 * twice))
        return product(0.5, twice);
    } else {
      const double twice = fma(-2.0, own_log((1.0 - u) * (area * power / tail_area)), 1.0);
      if (v * fma(1.0 - shape, twice, shape) <= 1.0 || own_log(v) <= (shape - 1.0) * own_log(twice))
        return product(0.5, twice);
    }
  }
}

__device__ inline double any_gamma(const Stream& stream, double shape, unsigned long long run) {
  if (shape > 1.0) return large_gamma(stream, shape, run);
  if (shape < 1.0) return small_gamma(stream, shape, run);
  return -own_log(to_uniform64(stream.run(run).first));
}

__device__ inline double draw_gamma(const Stream& stream, double shape) {
  if (!is_shape(shape)) {
    stream.refuse(shape, 0.0);
    return not_a_number();
  }
  return above_zero(any_gamma(stream, shape, 0));
}

__device__ inline void small_beta(const Stream& stream, double a, double b, double& x, double& y) {
  for (unsigned long long run = 0;; ++run) {
    const Words words = stream.run(run);
    const double log_x = product(own_log(to_uniform64(words.first)), 1.0 / a);
    const double log_y = product(own_log(to_uniform64(words.second)), 1.0 / b);
    const double ratio = own_exp(-fabs(log_x - log_y));
    const double log_larger = log_x < log_y ? log_y : log_x;
    x = log_x < log_y ? ratio : 1.0;
    y = log_x < log_y ? 1.0 : ratio;
    if (log_larger < -0.7 || own_exp(log_larger) * (1.0 + ratio) <= 1.0) return;
  }
}

__device__ inline double draw_beta(const Stream& stream, double a, double b) {
  if (!(is_shape(a) && is_shape(b))) {
    stream.refuse(a, b);
    return not_a_number();
  }
  double x, y;
  if (a <= 1.0 && b <= 1.0) {
    small_beta(stream, a, b, x, y);
  } else {
    x = any_gamma(stream, a, 0);
    y = any_gamma(stream, b, 1);
  }
  const double share = (x < y ? x : y) / (x + y), result = x < y ? share : 1.0 - share;
  const double below_one = 0.9999999999999999;
  return result < below_one ? above_zero(result) : below_one;
}

}  // namespace detail
}  // namespace kgs

#endif
