#include "instructions.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace ptx {
namespace {

// These change nothing here: the default of their kind, a hint for a cache, a scope, or a licence
// to be less exact. `ftz` is one of those, so subnormal numbers are kept.
constexpr View kIgnoredModifiers[] = {
    "rn",         "approx",
    "full",       "ftz",
    "noftz",      "r",
    "clamp",      "idx",
    "uni",        "sync",
    "aligned",    "to",
    "v2",         "v4",
    "v8",         "global",
    "const",      "param",
    "func",       "entry",
    "nc",         "cs",
    "lu",         "cv",
    "wb",         "wt",
    "volatile",   "relaxed",
    "acquire",    "release",
    "acq_rel",    "sc",
    "cta",        "gl",
    "gpu",        "sys",
    "L1",         "L2",
    "64B",        "128B",
    "256B",       "evict_first",
    "evict_last", "no_allocate",
    "async",      "commit_group",
    "wait_group", "wait_all",
    "wait",       "launch_dependents",
};

u8 comparison_named(View word) {
  static const auto& ordered = *new std::map<View, u8>{
      {"lt", kLess},
      {"le", kLess | kEqual},
      {"gt", kGreater},
      {"ge", kGreater | kEqual},
      {"lo", kLess},
      {"ls", kLess | kEqual},
      {"hi", kGreater},
      {"hs", kGreater | kEqual},
      {"eq", kEqual},
      {"ne", kLess | kGreater},
      {"num", kLess | kEqual | kGreater},
      {"nan", kUnordered},
  };
  if (ordered.contains(word)) return ordered.at(word);
  View stem = word.substr(0, 2);
  return word.substr(stem.size()) == "u" && ordered.contains(stem) ? ordered.at(stem) | kUnordered
                                                                   : 0;
}

void read_modifier(View word, Instruction& instruction) {
  if (auto type = type_named(word)) {
    (instruction.type.kind == Type::kNone ? instruction.type : instruction.source_type) = *type;
    return;
  }
  u8 comparison = comparison_named(word);
  instruction.comparison |= comparison;
  if (auto known = std::ranges::find(kModifiers, word); known != std::end(kModifiers)) {
    instruction.modifiers |= 1ull << (known - kModifiers);
  } else if (!comparison && !std::ranges::count(kIgnoredModifiers, word)) {
    throw NotImplemented();
  }
}

Handler look_up(const std::string& key, const Instruction& instruction) {
  for (auto table : {arithmetic_instructions, conversion_instructions, memory_instructions,
                     control_instructions, collective_instructions}) {
    if (auto row = table().find(key); row != table().end()) return row->second(instruction);
  }
  return nullptr;
}

bool rounds_or_clamps(const Instruction& in) {
  return in.has("rz") || in.has("rm") || in.has("rp") ||
         (in.type.is_real() && (in.has("sat") || in.has("relu")));
}

void round_and_clamp(const Instruction& in, Thread& thread) {
  fesetround(in.has("rz")   ? FE_TOWARDZERO
             : in.has("rm") ? FE_DOWNWARD
             : in.has("rp") ? FE_UPWARD
                            : FE_TONEAREST);
  in.inner(in, thread);
  fesetround(FE_TONEAREST);
  if (in.has("sat") || in.has("relu")) {
    if (in.type.is_pair) fail_as_not_implemented(in, thread);
    double value = std::fmax(real(thread[in[0]], in.type), 0);
    thread.write(in[0], real_bits(in.has("sat") ? std::fmin(value, 1) : value, in.type));
  }
}

}  // namespace

void decode(View opcode, Instruction& instruction) {
  auto words = split(opcode, ".:");
  std::string name(words[0]);
  for (size_t n = 1; n < words.size(); ++n) read_modifier(words[n], instruction);
  for (size_t n = words.size() - 1; n > 0 && !instruction.handler; --n) {
    instruction.handler = look_up(name + "." + std::string(words[n]), instruction);
  }
  if (!instruction.handler) instruction.handler = look_up(name, instruction);
  if (!instruction.handler) throw NotImplemented();
  if (rounds_or_clamps(instruction)) {
    instruction.inner = instruction.handler;
    instruction.handler = round_and_clamp;
  }
}

bool makes_threads_meet(View opcode) {
  return collective_instructions().contains(split(opcode, ".")[0]);
}

void fail(const Instruction& instruction, const char* why) {
  throw Fault("`" + std::string(instruction.text) + "` " + why);
}

void fail_as_not_implemented(const Instruction& instruction, Thread&) {
  fail(instruction, "is not implemented");
}

}  // namespace ptx
