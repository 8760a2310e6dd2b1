#include "run.h"

#include <algorithm>
#include <ranges>

#include "instructions.h"

namespace ptx {
namespace {

constexpr u32 kWarpSize = 32;

class Block {
 public:
  Block(const Kernel& kernel, const Launch& launch)
      : kernel_(kernel),
        launch_(launch),
        memory_{launch.device, launch.parameters, std::vector<char>(padded(kernel.shared_bytes)),
                std::vector<char>(padded(launch.dynamic_shared_bytes))},
        // Threads that never meet run one after another, in the same registers.
        threads_(kernel.threads_meet ? launch.block.count() : 1),
        registers_(threads_.size() * kernel.registers),
        local_(threads_.size() * padded(kernel.local_bytes)) {}

  // The last thread goes first, so that a kernel which relies on the CPU runner's order is caught.
  void run(Dim3 index) {
    for (u32 rank = launch_.block.count(); rank--;) {
      Thread& thread = start(rank, index);
      if (!kernel_.threads_meet) advance(thread);
    }
    if (!kernel_.threads_meet) return;
    do {
      for (size_t warp = (threads_.size() + kWarpSize - 1) / kWarpSize; warp--;) {
        auto rest = std::span(threads_).subspan(warp * kWarpSize);
        run_warp(rest.first(std::min<size_t>(rest.size(), kWarpSize)));
      }
    } while (release_barrier());
  }

 private:
  // An aligned access that starts inside then ends inside.
  static u64 padded(u64 bytes) { return (bytes + 31) / 32 * 32; }

  Thread& start(u32 rank, Dim3 index) {
    size_t slot = rank % threads_.size(), local_bytes = padded(kernel_.local_bytes);
    Dim3 thread = launch_.block.index_of(rank), block = launch_.block, grid = launch_.grid;
    u32 lane = rank % kWarpSize, below = (1u << lane) - 1, up_to = 2 * below + 1;
    const u64 special[std::size(kSpecialRegisters)] = {
        0,
        0,
        0,
        thread.x,
        thread.y,
        thread.z,
        block.x,
        block.y,
        block.z,
        index.x,
        index.y,
        index.z,
        grid.x,
        grid.y,
        grid.z,
        lane,
        rank / kWarpSize,
        below,
        up_to,
        ~up_to,
        ~below,
        launch_.dynamic_shared_bytes,
    };
    u64* registers = &registers_[slot * kernel_.registers];
    std::ranges::copy(special, registers);
    return threads_[slot] = {registers, std::span(local_).subspan(slot * local_bytes, local_bytes),
                             &memory_};
  }

  const Instruction& waiting_at(const Thread& thread) const {
    return kernel_.code[thread.next - 1];
  }

  void advance(Thread& thread) const {
    const Instruction* code = kernel_.code.data();
    while (thread.state == Thread::kRunning) {
      const Instruction& instruction = code[thread.next++];
      if (thread.holds(instruction.guard)) instruction.handler(instruction, thread);
    }
  }

  void run_warp(std::span<Thread> lanes) const {
    do {
      for (Thread& lane : lanes | std::views::reverse) advance(lane);
    } while (run_collective(lanes));
  }

  // Runs the one that the most backward lanes wait at. Returns whether there was any.
  bool run_collective(std::span<Thread> lanes) const {
    u32 earliest = -1;
    for (Thread& lane : lanes) {
      if (lane.state == Thread::kAtCollective) earliest = std::min(earliest, lane.next);
    }
    Warp warp{lanes, 0};
    for (u32 n = 0; n < lanes.size(); ++n) {
      warp.present |= u32(lanes[n].state == Thread::kAtCollective && lanes[n].next == earliest)
                      << n;
    }
    // All results are made before any is written, since a result's register may be a source's too.
    std::array<u64, 2> results[kWarpSize];
    for (u32 n = 0; n < lanes.size(); ++n) {
      if (warp.present >> n & 1 && lanes[n].collective)
        results[n] = lanes[n].collective(waiting_at(lanes[n]), warp, n);
    }
    for (u32 n = 0; n < lanes.size(); ++n) {
      if (!(warp.present >> n & 1)) continue;
      const Instruction& in = waiting_at(lanes[n]);
      for (int k = 0; lanes[n].collective && k < in.results; ++k)
        lanes[n].write(in[k], results[n][k]);
      lanes[n].state = Thread::kRunning;
    }
    return warp.present;
  }

  // Lets the threads at a barrier go on. Returns whether there were any.
  bool release_barrier() {
    u32 waiting = 0, ayes = 0;
    for (Thread& thread : threads_) {
      if (thread.state != Thread::kAtBarrier) continue;
      ++waiting;
      ayes += thread.holds(waiting_at(thread).last());
    }
    for (Thread& thread : threads_) {
      if (thread.state != Thread::kAtBarrier) continue;
      if (const Instruction& in = waiting_at(thread); in.has("red")) {
        thread.write(in[0], in.has("popc") ? ayes : in.has("and") ? ayes == waiting : ayes > 0);
      }
      thread.state = Thread::kRunning;
    }
    return waiting;
  }

  const Kernel& kernel_;
  const Launch& launch_;
  BlockMemory memory_;
  std::vector<Thread> threads_;
  std::vector<u64> registers_;
  std::vector<char> local_;
};

}  // namespace

void run(const Kernel& kernel, const Launch& launch) {
  Block block(kernel, launch);
  try {
    // In order, because a block of CUB's scans waits for those before it.
    for (u64 rank = 0; rank < launch.grid.count(); ++rank) block.run(launch.grid.index_of(rank));
  } catch (const Fault& fault) {
    throw Fault(fault.what() + (" in " + kernel.name));
  }
}

}  // namespace ptx
