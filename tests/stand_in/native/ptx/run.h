// Runs a launch. A block's threads take turns, and meet at barriers and at a warp's collectives.
#pragma once

#include "kernel.h"

namespace ptx {

struct Dim3 {
  u32 x, y, z;

  u64 count() const { return u64(x) * y * z; }
  Dim3 index_of(u64 rank) const { return {u32(rank % x), u32(rank / x % y), u32(rank / x / y)}; }
};

struct Launch {
  Dim3 grid, block;
  u32 dynamic_shared_bytes;
  int device;
  std::string parameters;
};

// Throws a `Fault` at an instruction that is not implemented, or at an address that is not the
// device's.
void run(const Kernel& kernel, const Launch& launch);

}  // namespace ptx
