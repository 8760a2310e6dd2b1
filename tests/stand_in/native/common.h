// The integer types, and the two ways in which a call can fail.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

// A status that a real driver would return too. It is up to the caller to cope.
struct CudaError {
  int status;
};

// A broken rule that a real driver might not report, or something that is not implemented.
// It fails the test, whatever the caller makes of it.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Frameworks call in while the process exits, so no state is ever destroyed.
template <class T>
T& immortal() {
  return *new T();
}
