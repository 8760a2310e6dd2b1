// What translated PTX needs, and the loop over a launch's threads.
#include <fenv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

using word = uint64_t;
using wide = __int128;

// Keeps an operation between the two changes of rounding mode around it.
#define FENCE asm volatile("" ::: "memory")

template <class T> T get(word bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> word put(T value) {
  if constexpr (std::is_integral_v<T>) return word(value);
  word bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T> T divide(T a, T b) { return std::is_integral_v<T> && !b ? T(-1) : a / b; }

template <class T> T saturate(double x) {
  using limits = std::numeric_limits<T>;
  return x != x ? 0 : x <= limits::min() ? limits::min() : x >= limits::max() ? limits::max() : T(x);
}

enum { kExited = -1 };

struct Thread {
  alignas(16) char local[LOCAL_BYTES + 16];
  word r[REGISTERS + 1];
  word tid[3];
  int resume;  // the barrier to go on from
};

struct Launch {
  word nctaid[3], ntid[3], dynamic_smem_size, allocations;
  struct { word start, size; } memory[];

  bool owns(word address) const {
    static word last;
    for (word tries = 0; tries < allocations; ++tries, ++last) {
      last %= allocations;
      if (address - memory[last].start < memory[last].size) return true;
    }
    return false;
  }
};

// Runs a thread to its next barrier. Returns null, or an instruction that it could not run.
static const char* advance(Thread& t, const word* ctaid, const Launch& launch, word parameters,
                           word shared);

static void unravel(word rank, const word* sizes, word* index) {
  for (int axis = 0; axis < 3; ++axis) index[axis] = rank % sizes[axis], rank /= sizes[axis];
}

extern "C" const char* run(const Launch& launch, word parameters) {
  const word count = launch.ntid[0] * launch.ntid[1] * launch.ntid[2];
  Thread* threads = static_cast<Thread*>(malloc(count * sizeof(Thread)));
  char* shared = static_cast<char*>(malloc(SHARED_BYTES + launch.dynamic_smem_size + 16));
  const char* failure = nullptr;
  // Backwards, so that a kernel which relies on the CPU runner's order is caught.
  for (word block = launch.nctaid[0] * launch.nctaid[1] * launch.nctaid[2]; block-- && !failure;) {
    word ctaid[3];
    unravel(block, launch.nctaid, ctaid);
    for (word rank = 0; rank < count; ++rank) {
      unravel(rank, launch.ntid, threads[rank].tid);
      threads[rank].resume = 0;
    }
    for (word live = count; live && !failure;) {
      for (word rank = count; rank-- && !failure;) {
        if (threads[rank].resume == kExited) continue;
        failure = advance(threads[rank], ctaid, launch, parameters, word(shared));
        live -= threads[rank].resume == kExited;
      }
    }
  }
  free(shared);
  free(threads);
  return failure;
}
