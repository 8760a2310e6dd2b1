// A kernel, decoded and ready to run.
#pragma once

#include <array>
#include <vector>

#include "text.h"
#include "values.h"

namespace ptx {

// Memory other than global lies in windows at small addresses, so `cvta` has nothing to do.
constexpr u64 kWindowSize = 1 << 28;
constexpr u64 kSharedWindow = kWindowSize, kLocalWindow = 2 * kWindowSize,
              kParameterWindow = 3 * kWindowSize;
constexpr u64 kDynamicShared = kSharedWindow + (1 << 18);

// Each thread's first registers. Register 0 is always zero, and `_` takes what is thrown away.
constexpr View kSpecialRegisters[] = {
    "zero",         "_",
    "carry",        "%tid.x",
    "%tid.y",       "%tid.z",
    "%ntid.x",      "%ntid.y",
    "%ntid.z",      "%ctaid.x",
    "%ctaid.y",     "%ctaid.z",
    "%nctaid.x",    "%nctaid.y",
    "%nctaid.z",    "%laneid",
    "%warpid",      "%lanemask_lt",
    "%lanemask_le", "%lanemask_gt",
    "%lanemask_ge", "%dynamic_smem_size",
};
constexpr u32 kCarry = 2;

// The modifiers that some instruction asks about.
constexpr View kModifiers[] = {
    "wide", "hi",     "cc",       "sat",    "relu",       "NaN",    "rz",   "rm",   "rp",
    "rni",  "rzi",    "rmi",      "rpi",    "shared",     "local",  "l",    "wrap", "shiftamt",
    "up",   "down",   "bfly",     "all",    "any",        "ballot", "warp", "red",  "popc",
    "add",  "min",    "max",      "and",    "or",         "xor",    "exch", "cas",  "inc",
    "dec",  "finite", "infinite", "number", "notanumber", "ca",     "cg",
};

// One of `kModifiers`. Any other word does not compile.
struct Modifier {
  consteval Modifier(const char* word) {
    while (kModifiers[index] != word) ++index;
  }
  u32 index = 0;
};

// Its value is the register's plus the offset, which serves for constants and addresses too.
struct Operand {
  u32 reg = 0;
  bool is_negated = false;
  u64 offset = 0;
};

struct Thread;
struct Instruction;
using Handler = void (*)(const Instruction&, Thread&);

struct Instruction {
  bool has(Modifier modifier) const { return modifiers >> modifier.index & 1; }
  const Operand& operator[](size_t n) const { return operands[n]; }
  const Operand& last() const { return operands[count - 1]; }

  Handler handler = nullptr;
  Operand guard{.is_negated = true};
  std::array<Operand, 9> operands;
  u8 count = 0, results = 1;  // of the operands, which start with the results
  u8 comparison = 0;
  Type type, source_type;
  u64 modifiers = 0;
  Handler inner = nullptr;        // what a handler that only rounds or clamps is wrapped around
  std::vector<u32> destinations;  // of a branch or a call
  View text;
};

// Where a parameter lies.
struct Slot {
  u64 address, size;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Slot> parameters;
  u32 registers = std::size(kSpecialRegisters), local_bytes = 0, shared_bytes = 0;
  bool threads_meet = false;
};

}  // namespace ptx
