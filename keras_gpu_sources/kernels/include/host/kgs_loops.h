// The loops that call a CUDA C kernel once for each thread of a launch.
#pragma once

#include <utility>

#include "cuda_runtime.h"

#ifdef KGS_COOPERATIVE
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>
#endif

namespace kgs_host {

// The layout of a plan in workers.py.
struct Plan {
  int64_t next, total, chunk, shared_bytes, block[3], grid[3];
};

struct Report {
  const char* failed_condition;
  uint3 thread, block;
};

inline uint3 unravel(int64_t rank, uint3 size) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y),
          unsigned(rank / size.x / size.y)};
}

template <class... Args, size_t... I>
__forceinline__ void call(void (*kernel)(Args...), void** args, std::index_sequence<I...>) {
  kernel(*static_cast<Args*>(args[I])...);
}

template <class... Args>
__forceinline__ void call(void (*kernel)(Args...), void** args) {
  call(kernel, args, std::index_sequence_for<Args...>{});
}

#ifndef KGS_COOPERATIVE

// A unit of work is one thread.
template <auto Kernel>
struct Worker {
  void** args;
  const volatile int64_t& total;  // set to 0 to stop the launch

  void run(int64_t first, int64_t last) {
    const int64_t threads = blockDim.x * blockDim.y * blockDim.z;
    while (first < last && total) {
      blockIdx = unravel(first / threads, gridDim);
      threadIdx = unravel(first % threads, blockDim);
      for (; threadIdx.x < blockDim.x && first < last && total; ++threadIdx.x, ++first) {
        call(Kernel, args);
      }
    }
  }
};

#else

alignas(16) static thread_local char dynamic_shared[KGS_MAX_SHARED_BYTES];
static thread_local ucontext_t scheduler, *running;

// A unit of work is one block. Its threads are fibres, which take turns at each barrier.
template <auto Kernel>
class Worker {
 public:
  Worker(void** args, const volatile int64_t& total)
      : args_(args), total_(total), fibres_(blockDim.x * blockDim.y * blockDim.z) {
    stacks_ = static_cast<char*>(mmap(nullptr, fibres_.size() * kStack, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0));
    if (stacks_ == MAP_FAILED) throw Failure{"there is memory for the threads' stacks"};
    self_ = this;
  }

  ~Worker() { munmap(stacks_, fibres_.size() * kStack); }

  void run(int64_t first, int64_t last) {
    for (; first < last && total_; ++first) {
      blockIdx = unravel(first, gridDim);
      for (size_t rank = 0; rank < fibres_.size(); ++rank) prepare(rank);
      for (size_t live = fibres_.size(); live;) {
        for (size_t rank = 0; rank < fibres_.size(); ++rank) {
          if (fibres_[rank].live && !resume(rank)) --live;
        }
      }
    }
  }

 private:
  // CUDA gives a thread up to 512 KiB. Pages that are never touched cost nothing.
  static constexpr size_t kStack = 576 * 1024;

  struct Fibre {
    ucontext_t context;
    bool live;
  };

  void prepare(size_t rank) {
    ucontext_t& context = fibres_[rank].context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks_ + rank * kStack;
    context.uc_stack.ss_size = kStack;
    context.uc_link = &scheduler;
    makecontext(&context, enter, 0);
    fibres_[rank].live = true;
  }

  bool resume(size_t rank) {
    threadIdx = unravel(rank, blockDim);
    running = &fibres_[rank].context;
    exited_ = false;
    swapcontext(&scheduler, running);
    if (failure_.condition) throw failure_;
    return fibres_[rank].live = !exited_;
  }

  static void enter() {
    // An exception cannot unwind past the start of a fibre.
    try {
      call(Kernel, self_->args_);
    } catch (Failure failure) {
      self_->failure_ = failure;
    }
    self_->exited_ = true;
  }

  static inline thread_local Worker* self_;
  void** args_;
  const volatile int64_t& total_;
  std::vector<Fibre> fibres_;
  char* stacks_;
  bool exited_ = false;
  Failure failure_{nullptr};
};

#endif

template <auto Kernel>
int64_t run(Plan* plan, void** args, Report* report) {
  blockDim = make_uint3(plan->block[0], plan->block[1], plan->block[2]);
  gridDim = make_uint3(plan->grid[0], plan->grid[1], plan->grid[2]);
  int64_t done = 0;
  try {
    Worker<Kernel> worker{args, plan->total};
    for (;;) {
      const int64_t first = __atomic_fetch_add(&plan->next, plan->chunk, __ATOMIC_RELAXED);
      const int64_t last = min(first + plan->chunk, __atomic_load_n(&plan->total, __ATOMIC_RELAXED));
      if (first >= last) break;
      worker.run(first, last);
      done += last - first;
    }
  } catch (Failure failure) {
    *report = {failure.condition, threadIdx, blockIdx};
  }
  return done;
}

}  // namespace kgs_host

#ifdef KGS_COOPERATIVE
// A block stays on one OS thread from start to end.
#define __shared__ thread_local

inline void __syncthreads() {
  swapcontext(kgs_host::running, &kgs_host::scheduler);
  // Shared memory has changed, though the compiler can see no one who could have changed it.
  __asm__ __volatile__("" ::: "memory");
}
#endif
