// PTX's types. Every register is 64 raw bits, of which an instruction reads as many as its type
// has.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>

#include "../common.h"

namespace ptx {

using i128 = __int128;

struct Type {
  enum Kind : u8 { kNone, kUnsigned, kSigned, kFloat, kBfloat };

  Kind kind = kNone;
  u8 bits = 0;
  bool is_pair = false;  // two halves in one register

  bool is_real() const { return kind == kFloat || kind == kBfloat; }
  u32 bytes() const { return bits / 8 << is_pair; }
};

// For a word such as "u32" or "f16x2".
std::optional<Type> type_named(std::string_view word);

template <class T>
T from_bits(u64 bits) {
  if constexpr (std::is_same_v<T, bool>) return bits & 1;
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_integral_v<T>) return value;
  u64 bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

// The same for a type that is known only as the instruction runs.
inline i128 whole(u64 bits, Type type) {
  int spare = 64 - type.bits;
  if (type.kind == Type::kSigned) return i64(bits << spare) >> spare;
  return bits << spare >> spare;
}
double real(u64 bits, Type type);
u64 real_bits(double value, Type type);

// How two values compare. A comparison is the set of the outcomes for which it holds.
enum Outcome : u8 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

inline Outcome compare(u64 a, u64 b, Type type) {
  auto outcome = [](auto x, auto y) {
    return x < y ? kLess : x == y ? kEqual : x > y ? kGreater : kUnordered;
  };
  return type.is_real() ? outcome(real(a, type), real(b, type))
                        : outcome(whole(a, type), whole(b, type));
}

}  // namespace ptx
