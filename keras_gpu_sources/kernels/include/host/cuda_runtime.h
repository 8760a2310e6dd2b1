// The CUDA C language, for the host's C++ compiler.
#pragma once

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Aligned as in CUDA, or a struct that holds one would have another layout than on a GPU.
#define KGS_VECTORS(name, T)                                              \
  struct name##1 { T x; };                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                      \
  struct name##3 { T x, y, z; };                                          \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##1 make_##name##1(T x) { return {x}; }                      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }              \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }      \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KGS_VECTORS(char, signed char)
KGS_VECTORS(uchar, unsigned char)
KGS_VECTORS(short, short)
KGS_VECTORS(ushort, unsigned short)
KGS_VECTORS(int, int)
KGS_VECTORS(uint, unsigned)
KGS_VECTORS(long, long)
KGS_VECTORS(ulong, unsigned long)
KGS_VECTORS(longlong, long long)
KGS_VECTORS(ulonglong, unsigned long long)
KGS_VECTORS(float, float)
KGS_VECTORS(double, double)
#undef KGS_VECTORS

typedef uint3 dim3;
static thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace kgs_host {

struct Failure {
  const char* condition;
};

template <class To, class From>
To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T> T rsqrt(T x) { return 1 / ::sqrt(x); }
template <class T> T exp10(T x) { return ::pow(T(10), x); }
template <class T> T sinpi(T x) { return T(::sin(M_PI * ::fmod(double(x), 2))); }
template <class T> T cospi(T x) { return T(::cos(M_PI * ::fmod(double(x), 2))); }
template <class T> T normcdf(T x) { return T(::erfc(-M_SQRT1_2 * x) / 2); }
template <class T> void sincos(T x, T* sine, T* cosine) { *sine = ::sin(x), *cosine = ::cos(x); }
template <class T> void sincospi(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }

// The pointer alone decides an atomic's type, so that atomicAdd(floats, 1) converts its 1.
template <class T> using Same = std::common_type_t<T>;

template <class T, class Update>
T atomically(T* address, Update update) {
  T old, next;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    next = update(old);
  } while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
  return old;
}

}  // namespace kgs_host

#include "assert.h"

// Macros, because some C libraries declare these names and others do not.
#define rsqrt(x) kgs_host::rsqrt((x) * 1.0f)
#define rsqrtf kgs_host::rsqrt<float>
#define exp10(x) kgs_host::exp10((x) * 1.0f)
#define exp10f kgs_host::exp10<float>
#define sinpi(x) kgs_host::sinpi((x) * 1.0f)
#define sinpif kgs_host::sinpi<float>
#define cospi(x) kgs_host::cospi((x) * 1.0f)
#define cospif kgs_host::cospi<float>
#define normcdf(x) kgs_host::normcdf((x) * 1.0f)
#define normcdff kgs_host::normcdf<float>
#define sincos(...) kgs_host::sincos(__VA_ARGS__)
#define sincosf kgs_host::sincos<float>
#define sincospi(...) kgs_host::sincospi(__VA_ARGS__)
#define sincospif kgs_host::sincospi<float>
#define __sincosf sincosf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf

#define KGS_EXTREME(name, better)                                                 \
  template <class A, class B, class T = std::common_type_t<A, B>,                 \
            class = std::enable_if_t<std::is_arithmetic<T>::value>>               \
  T name(A a, B b) { return b != b || T(a) better T(b) ? T(a) : T(b); }
KGS_EXTREME(min, <)
KGS_EXTREME(max, >)
#undef KGS_EXTREME

inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float2int_rn(float x) { return int(rintf(x)); }
inline int __float2int_rd(float x) { return int(floorf(x)); }
inline int __float2int_ru(float x) { return int(ceilf(x)); }
inline int __float2int_rz(float x) { return int(x); }

inline int __float_as_int(float x) { return kgs_host::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return kgs_host::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return kgs_host::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return kgs_host::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return kgs_host::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return kgs_host::bit_cast<double>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline int __mul24(int a, int b) { return (int(a * 256u) >> 8) * (int(b * 256u) >> 8); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t(a) * b >> 64;
}

template <class T> T __ldg(const T* address) { return *address; }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }

#define KGS_ATOMIC(name, result)                                                  \
  template <class T> T name(T* address, kgs_host::Same<T> value) {                \
    return kgs_host::atomically(address, [&](T old) { return T(result); });       \
  }
KGS_ATOMIC(atomicAdd, old + value)
KGS_ATOMIC(atomicSub, old - value)
KGS_ATOMIC(atomicExch, value)
KGS_ATOMIC(atomicMin, min(old, value))
KGS_ATOMIC(atomicMax, max(old, value))
KGS_ATOMIC(atomicAnd, old & value)
KGS_ATOMIC(atomicOr, old | value)
KGS_ATOMIC(atomicXor, old ^ value)
KGS_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
KGS_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef KGS_ATOMIC

template <class T>
T atomicCAS(T* address, kgs_host::Same<T> expected, kgs_host::Same<T> value) {
  return kgs_host::atomically(address, [&](T old) { return old == expected ? value : old; });
}
