#include "values.h"

#include <cmath>
#include <map>

namespace ptx {

std::optional<Type> type_named(std::string_view word) {
  using enum Type::Kind;
  static const auto& types = *new std::map<std::string_view, Type>{
      {"b8", {kUnsigned, 8}},   {"b16", {kUnsigned, 16}},      {"b32", {kUnsigned, 32}},
      {"b64", {kUnsigned, 64}}, {"u8", {kUnsigned, 8}},        {"u16", {kUnsigned, 16}},
      {"u32", {kUnsigned, 32}}, {"u64", {kUnsigned, 64}},      {"s8", {kSigned, 8}},
      {"s16", {kSigned, 16}},   {"s32", {kSigned, 32}},        {"s64", {kSigned, 64}},
      {"f16", {kFloat, 16}},    {"f32", {kFloat, 32}},         {"f64", {kFloat, 64}},
      {"bf16", {kBfloat, 16}},  {"f16x2", {kFloat, 16, true}}, {"bf16x2", {kBfloat, 16, true}},
      {"pred", {kUnsigned, 1}},
  };
  auto found = types.find(word);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

double real(u64 bits, Type type) {
  if (type.bits == 64) return from_bits<double>(bits);
  if (type.bits == 32) return from_bits<float>(bits);
  return type.kind == Type::kBfloat ? from_bits<float>(bits << 16)
                                    : float(from_bits<_Float16>(bits));
}

u64 real_bits(double value, Type type) {
  if (type.bits == 64) return to_bits(value);
  if (type.bits == 32) return to_bits(float(value));
  if (type.kind == Type::kFloat) return to_bits(_Float16(value));
  u64 single = to_bits(float(value));
  return std::isnan(value) ? 0x7FFF : (single + 0x7FFF + (single >> 16 & 1)) >> 16;  // ties to even
}

}  // namespace ptx
