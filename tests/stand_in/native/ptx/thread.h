// One running thread, and the memory that it can reach.
#pragma once

#include <span>

#include "../memory.h"
#include "kernel.h"

namespace ptx {

struct BlockMemory {
  int device;
  View parameters;
  std::vector<char> shared, dynamic_shared;
  Allocation recent;  // most accesses go where the last one went
};

// The lanes that have met at a warp's collective.
struct Warp {
  std::span<Thread> lanes;
  u32 present;
};
// What a collective gives to one lane: a value, and for some a predicate too.
using Collective = std::array<u64, 2> (*)(const Instruction&, const Warp&, int lane);

struct Thread {
  enum State { kRunning, kAtCollective, kAtBarrier, kExited };

  u64 operator[](const Operand& operand) const { return registers[operand.reg] + operand.offset; }
  bool holds(const Operand& predicate) const {
    return ((*this)[predicate] & 1) != predicate.is_negated;
  }
  void write(const Operand& operand, u64 bits) { registers[operand.reg] = bits; }

  u64* registers;
  std::span<char> local;
  BlockMemory* block;
  u32 next = 0;  // its place in the code
  State state = kRunning;
  Collective collective = nullptr;
};

}  // namespace ptx
