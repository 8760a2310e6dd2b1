// Moves, conversions and comparisons.
#include <algorithm>
#include <cmath>

#include "instructions.h"

namespace ptx {
namespace {

void copy(const Instruction& in, Thread& thread) { thread.write(in[0], thread[in[1]]); }

// It may also pack several registers into one, or take one apart.
void move(const Instruction& in, Thread& thread) {
  if (in.count == 2) return copy(in, thread);
  Type part{Type::kUnsigned, u8(in.type.bits / (in.count - 1))};
  u64 packed = 0;
  if (in.results > 1) {
    packed = thread[in.last()];
    for (int n = 0; n < in.results; ++n) thread.write(in[n], packed >> n * part.bits);
  } else {
    for (int n = 1; n < in.count; ++n) packed |= whole(thread[in[n]], part) << (n - 1) * part.bits;
    thread.write(in[0], packed);
  }
}

void resize_integer(const Instruction& in, Thread& thread) {
  thread.write(in[0], whole(whole(thread[in[1]], in.source_type), in.type));
}

u64 converted(const Instruction& in, u64 bits) {
  Type to = in.type, from = in.source_type;
  // It holds any 64-bit integer, so a value is rounded only once.
  long double value = from.is_real() ? real(bits, from) : (long double)whole(bits, from);
  if (in.has("rni")) value = std::rint(value);
  if (in.has("rzi")) value = std::trunc(value);
  if (in.has("rmi")) value = std::floor(value);
  if (in.has("rpi")) value = std::ceil(value);
  if (to.is_real()) return to.bits == 32 ? to_bits(float(value)) : real_bits(value, to);

  i128 low = to.kind == Type::kSigned ? -(i128(1) << (to.bits - 1)) : 0;
  i128 high = low + (i128(1) << to.bits) - 1;
  return std::isnan(value) ? 0 : i128(std::clamp<long double>(value, low, high));
}

void convert(const Instruction& in, Thread& thread) {
  u64 first = converted(in, thread[in[1]]);
  thread.write(in[0], in.type.is_pair ? first << 16 | converted(in, thread[in[2]]) : first);
}

Handler choose_conversion(const Instruction& in) {
  return in.type.is_real() || in.source_type.is_real() || in.has("sat") ? convert : resize_integer;
}

// A third source, if there is one, is a predicate to join the outcome with.
bool joined(const Instruction& in, Thread& thread, bool outcome) {
  return in.count > in.results + 2 ? combine(in, outcome, thread.holds(in.last())) : outcome;
}

void set_predicate(const Instruction& in, Thread& thread) {
  u64 a = thread[in[in.results]], b = thread[in[in.results + 1]];
  bool outcome = in.comparison & compare(a, b, in.type);
  bool first = joined(in, thread, outcome);
  if (in.results == 2) {
    bool other = in.type.is_pair ? in.comparison & compare(a >> 16, b >> 16, in.type) : !outcome;
    thread.write(in[1], joined(in, thread, other));
  }
  thread.write(in[0], first);
}

void set_value(const Instruction& in, Thread& thread) {
  if (in.source_type.is_pair) fail_as_not_implemented(in, thread);
  bool outcome =
      joined(in, thread, in.comparison & compare(thread[in[1]], thread[in[2]], in.source_type));
  thread.write(in[0], in.type.is_real() ? real_bits(outcome, in.type) : -u64(outcome));
}

}  // namespace

const Table& conversion_instructions() {
  static const auto& table = *new Table{
      {"mov", always<move>},           {"cvta", always<copy>},     {"cvt", choose_conversion},
      {"setp", always<set_predicate>}, {"set", always<set_value>},
  };
  return table;
}

}  // namespace ptx
