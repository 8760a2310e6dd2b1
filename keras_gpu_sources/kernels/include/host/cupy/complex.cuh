// CuPy's complex<T>. std::complex alone has another alignment, and mixes no types in arithmetic.
#pragma once

#include <complex>

namespace thrust {

template <class T>
class alignas(2 * sizeof(T)) complex {
 public:
  using value_type = T;

  complex() = default;
  constexpr complex(T real, T imag = 0) : real_(real), imag_(imag) {}
  template <class U> constexpr complex(const complex<U>& z) : real_(z.real()), imag_(z.imag()) {}
  complex(const std::complex<T>& z) : real_(z.real()), imag_(z.imag()) {}

  constexpr T real() const { return real_; }
  constexpr T imag() const { return imag_; }
  void real(T value) { real_ = value; }
  void imag(T value) { imag_ = value; }

  template <class U> complex& operator+=(const U& z) { return *this = *this + z; }
  template <class U> complex& operator-=(const U& z) { return *this = *this - z; }
  template <class U> complex& operator*=(const U& z) { return *this = *this * z; }
  template <class U> complex& operator/=(const U& z) { return *this = *this / z; }

 private:
  T real_, imag_;
};

template <class T, class U> std::complex<T> as_std(complex<U> z) { return {T(z.real()), T(z.imag())}; }

// The type that an operation on complex<T> and a number of type U is done in.
template <class T, class U>
using Common = std::enable_if_t<std::is_arithmetic<U>::value, std::common_type<T, U>>;

#define KGS_BINARY(name, Result)                                                  \
  template <class A, class B, class T = typename Common<A, B>::type>              \
  Result name(const complex<A>& a, const complex<B>& b) {                         \
    return std::name(as_std<T>(a), as_std<T>(b));                                 \
  }                                                                               \
  template <class A, class B, class T = typename Common<A, B>::type>              \
  Result name(const complex<A>& a, const B& b) { return std::name(as_std<T>(a), T(b)); } \
  template <class A, class B, class T = typename Common<B, A>::type>              \
  Result name(const A& a, const complex<B>& b) { return std::name(T(a), as_std<T>(b)); }
KGS_BINARY(operator+, complex<T>)
KGS_BINARY(operator-, complex<T>)
KGS_BINARY(operator*, complex<T>)
KGS_BINARY(operator/, complex<T>)
KGS_BINARY(pow, complex<T>)
KGS_BINARY(operator==, bool)
#undef KGS_BINARY

template <class A, class B>
auto operator!=(const A& a, const B& b) -> decltype(thrust::operator==(a, b)) { return !(a == b); }

#define KGS_UNARY(name, Result) \
  template <class T> Result name(const complex<T>& z) { return std::name(as_std<T>(z)); }
#define KGS_ANALYTIC(name) KGS_UNARY(name, complex<T>)
KGS_UNARY(real, T) KGS_UNARY(imag, T) KGS_UNARY(abs, T) KGS_UNARY(arg, T) KGS_UNARY(norm, T)
KGS_ANALYTIC(operator+) KGS_ANALYTIC(operator-) KGS_ANALYTIC(conj) KGS_ANALYTIC(proj)
KGS_ANALYTIC(exp) KGS_ANALYTIC(log) KGS_ANALYTIC(log10) KGS_ANALYTIC(sqrt)
KGS_ANALYTIC(sin) KGS_ANALYTIC(cos) KGS_ANALYTIC(tan)
KGS_ANALYTIC(sinh) KGS_ANALYTIC(cosh) KGS_ANALYTIC(tanh)
KGS_ANALYTIC(asin) KGS_ANALYTIC(acos) KGS_ANALYTIC(atan)
KGS_ANALYTIC(asinh) KGS_ANALYTIC(acosh) KGS_ANALYTIC(atanh)
#undef KGS_ANALYTIC
#undef KGS_UNARY

template <class T>
complex<T> polar(T size, T angle = 0) { return {size * std::cos(angle), size * std::sin(angle)}; }

}  // namespace thrust

using thrust::complex; using thrust::conj; using thrust::real; using thrust::imag; using thrust::arg;
