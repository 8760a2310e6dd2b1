// The instructions that make one value of others. Most are a line in the table at the end.
#include <algorithm>
#include <cmath>

#include "instructions.h"

namespace ptx {
namespace {

// An operand's bits, which become whatever type the operation takes there.
struct Bits {
  u64 bits;
  template <class T>
  operator T() const {
    return from_bits<T>(bits);
  }
};

// Calls `operation` for type T with as many operands as it takes.
template <class T, auto operation>
u64 evaluate(auto operand) {
  constexpr Bits x{};
  if constexpr (requires { operation.template operator()<T>(x); }) {
    return to_bits(operation.template operator()<T>(operand(1)));
  } else if constexpr (requires { operation.template operator()<T>(x, x); }) {
    return to_bits(operation.template operator()<T>(operand(1), operand(2)));
  } else if constexpr (requires { operation.template operator()<T>(x, x, x); }) {
    return to_bits(operation.template operator()<T>(operand(1), operand(2), operand(3)));
  } else {
    return to_bits(
        operation.template operator()<T>(operand(1), operand(2), operand(3), operand(4)));
  }
}

template <class T, auto operation>
void apply(const Instruction& in, Thread& thread) {
  thread.write(in[0], evaluate<T, operation>([&](int n) { return Bits{thread[in[n]]}; }));
}

// Half precision is computed as float, and then rounded.
template <auto operation>
void apply_to_halves(const Instruction& in, Thread& thread) {
  u64 result = 0;
  for (int shift = 0; shift <= 16 * in.type.is_pair; shift += 16) {
    auto operand = [&](int n) {
      return Bits{to_bits(float(real(thread[in[n]] >> shift, in.type)))};
    };
    result |= real_bits(from_bits<float>(evaluate<float, operation>(operand)), in.type) << shift;
  }
  thread.write(in[0], result);
}

template <auto operation>
Handler integers(const Instruction& in) {
  if (in.type.is_real() || in.has("sat") || in.has("relu")) return nullptr;
  bool is_signed = in.type.kind == Type::kSigned;
  if (in.type.bits == 64) return is_signed ? apply<i64, operation> : apply<u64, operation>;
  if (in.type.bits == 32) return is_signed ? apply<int, operation> : apply<u32, operation>;
  return is_signed ? apply<int16_t, operation> : apply<u16, operation>;  // predicates too
}

template <auto operation>
Handler reals(const Instruction& in) {
  if (!in.type.is_real()) return nullptr;
  if (in.type.bits == 16) return apply_to_halves<operation>;
  return in.type.bits == 32 ? apply<float, operation> : apply<double, operation>;
}

template <auto on_integers, auto on_reals = on_integers>
Handler numbers(const Instruction& in) {
  return in.type.is_real() ? reals<on_reals>(in) : integers<on_integers>(in);
}

// For an operation to which the type means nothing.
template <auto operation>
Handler words(const Instruction&) {
  return apply<u64, operation>;
}

template <class T>
constexpr u32 kBits = 8 * sizeof(T);
template <class T>
using Wide = std::conditional_t<std::is_signed_v<T>, i64, u64>;
template <class T>
using Unsigned = std::make_unsigned_t<T>;

constexpr auto high_product = []<class T>(T a, T b) { return T(i128(a) * b >> kBits<T>); };
constexpr auto fused_multiply_add = []<class T>(T a, T b, T c) { return std::fma(a, b, c); };

constexpr auto extract_field = []<class T>(T a, u8 start, u8 length) -> T {
  if (!length) return 0;
  if (start + length >= kBits<T>) return i128(a) >> std::min<u32>(start, 64);
  return T(a << (kBits<T> - start - length)) >> (kBits<T> - length);
};

constexpr auto insert_field = []<class T>(T field, T into, u8 start, u8 length) -> T {
  if (start >= kBits<T>) return into;
  T mask = ((i128(1) << std::min<u32>(length, 64)) - 1) << start;
  return (into & ~mask) | (field << start & mask);
};

constexpr auto permute_bytes = []<class>(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int place = 0; place < 4; ++place, selectors >>= 4) {
    int8_t byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= u8(selectors & 8 ? byte >> 7 : byte) << 8 * place;
  }
  return result;
};

constexpr auto truth_table = []<class>(u32 a, u32 b, u32 c, u8 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
};

constexpr auto reverse_bits = []<class T>(T a) {
  T result = 0;
  for (u32 bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
};

constexpr auto highest_bit = []<class T>(T a) {
  return int(std::bit_width(Unsigned<T>(a < 0 ? ~a : a))) - 1;
};

constexpr auto shift_to_highest_bit = []<class T>(T a) {
  int bit = highest_bit(a);
  return bit < 0 ? bit : int(kBits<T>) - 1 - bit;
};

void funnel_shift(const Instruction& in, Thread& thread) {
  u64 both = thread[in[2]] << 32 | u32(thread[in[1]]);
  u32 count = in.has("wrap") ? thread[in[3]] & 31 : std::min(u32(thread[in[3]]), 32u);
  thread.write(in[0], in.has("l") ? both << count >> 32 : both >> count);
}

enum class Carried { kAdd, kSubtract, kMultiplyAdd };

// `takes_carry` is for `addc` and its kin. Any of them sets the carry if it has `.cc`.
template <Carried what, bool takes_carry>
void with_carry(const Instruction& in, Thread& thread) {
  Type plain{Type::kUnsigned, in.type.bits};
  u64 a = thread[in[1]], b = thread[in[2]];
  if (what == Carried::kMultiplyAdd) {
    a = whole(a, in.type) * whole(b, in.type) >> (in.has("hi") ? in.type.bits : 0);
    b = thread[in[3]];
  }
  i128 term = whole(b, plain) + (takes_carry ? thread.registers[kCarry] : 0);
  i128 result = whole(a, plain) + (what == Carried::kSubtract ? -term : term);
  if (in.has("cc")) thread.registers[kCarry] = result >> in.type.bits & 1;
  thread.write(in[0], result);
}

}  // namespace

const Table& arithmetic_instructions() {
  using enum Carried;
  // clang-format off
  static const auto& table = *new Table{
      {"add", numbers<[]<class T>(T a, T b) { return a + b; }>},
      {"sub", numbers<[]<class T>(T a, T b) { return a - b; }>},
      {"mul", numbers<[]<class T>(T a, T b) { return a * b; }>},
      {"mad", numbers<[]<class T>(T a, T b, T c) { return a * b + c; }, fused_multiply_add>},
      {"neg", numbers<[]<class T>(T a) { return -a; }>},
      {"div", numbers<[]<class T>(T a, T b) { return T(b ? i128(a) / b : -1); },
                      []<class T>(T a, T b) { return a / b; }>},
      {"abs", numbers<[]<class T>(T a) { return a < 0 ? -a : a; },
                      []<class T>(T a) { return std::fabs(a); }>},
      {"min", numbers<[]<class T>(T a, T b) { return a != a || b < a ? b : a; }>},
      {"max", numbers<[]<class T>(T a, T b) { return a != a || a < b ? b : a; }>},

      {"mul.hi", integers<high_product>},
      {"mad.hi", integers<[]<class T>(T a, T b, T c) { return high_product(a, b) + c; }>},
      {"mul.wide", integers<[]<class T>(T a, T b) { return Wide<T>(a) * b; }>},
      {"mad.wide", integers<[]<class T>(T a, T b, Wide<T> c) { return Wide<T>(a) * b + c; }>},
      {"rem", integers<[]<class T>(T a, T b) { return T(b ? i128(a) % b : a); }>},
      {"add.cc", always<with_carry<kAdd, false>>},
      {"sub.cc", always<with_carry<kSubtract, false>>},
      {"mad.cc", always<with_carry<kMultiplyAdd, false>>},
      {"addc", always<with_carry<kAdd, true>>},
      {"subc", always<with_carry<kSubtract, true>>},
      {"madc", always<with_carry<kMultiplyAdd, true>>},

      {"and", words<[]<class T>(T a, T b) { return a & b; }>},
      {"or", words<[]<class T>(T a, T b) { return a | b; }>},
      {"xor", words<[]<class T>(T a, T b) { return a ^ b; }>},
      {"not", words<[]<class T>(T a) { return ~a; }>},
      {"selp", words<[]<class T>(T a, T b, bool first) { return first ? a : b; }>},
      {"prmt", words<permute_bytes>},
      {"lop3", words<truth_table>},
      {"shl", integers<[]<class T>(T a, u32 count) { return count < kBits<T> ? a << count : 0; }>},
      {"shr", integers<[]<class T>(T a, u32 count) { return T(i128(a) >> std::min(count, 64u)); }>},
      {"shf", always<funnel_shift>},
      {"bfe", integers<extract_field>},
      {"bfi", integers<insert_field>},
      {"brev", integers<reverse_bits>},
      {"bfind", integers<highest_bit>},
      {"bfind.shiftamt", integers<shift_to_highest_bit>},
      {"popc", integers<[]<class T>(T a) { return std::popcount(Unsigned<T>(a)); }>},
      {"clz", integers<[]<class T>(T a) { return std::countl_zero(Unsigned<T>(a)); }>},

      {"fma", reals<fused_multiply_add>},
      {"min.NaN", reals<[]<class T>(T a, T b) { return b != b || b < a ? b : a; }>},
      {"max.NaN", reals<[]<class T>(T a, T b) { return b != b || a < b ? b : a; }>},
      {"copysign", reals<[]<class T>(T sign, T size) { return std::copysign(size, sign); }>},
      {"rcp", reals<[]<class T>(T a) { return 1 / a; }>},
      {"sqrt", reals<[]<class T>(T a) { return std::sqrt(a); }>},
      {"rsqrt", reals<[]<class T>(T a) { return 1 / std::sqrt(a); }>},
      {"ex2", reals<[]<class T>(T a) { return std::exp2(a); }>},
      {"lg2", reals<[]<class T>(T a) { return std::log2(a); }>},
      {"sin", reals<[]<class T>(T a) { return std::sin(a); }>},
      {"cos", reals<[]<class T>(T a) { return std::cos(a); }>},
      {"tanh", reals<[]<class T>(T a) { return std::tanh(a); }>},
      {"testp.finite", reals<[]<class T>(T a) { return std::isfinite(a); }>},
      {"testp.infinite", reals<[]<class T>(T a) { return std::isinf(a); }>},
      {"testp.number", reals<[]<class T>(T a) { return !std::isnan(a); }>},
      {"testp.notanumber", reals<[]<class T>(T a) { return std::isnan(a); }>},
  };
  // clang-format on
  return table;
}

}  // namespace ptx
