// Branches and calls, and the instructions at which threads wait for each other.
#include "instructions.h"

namespace ptx {
namespace {

void branch(const Instruction& in, Thread& thread) { thread.next = in.destinations[0]; }
void branch_by_index(const Instruction& in, Thread& thread) {
  thread.next = in.destinations.at(u32(thread[in[0]]));
}
void return_to_caller(const Instruction& in, Thread& thread) { thread.next = thread[in[0]]; }
void exit_thread(const Instruction&, Thread& thread) { thread.state = Thread::kExited; }

void call(const Instruction& in, Thread& thread) {
  thread.write(in[0], thread.next);
  branch(in, thread);
}

template <Collective collective>
void wait_for_warp(const Instruction&, Thread& thread) {
  thread.state = Thread::kAtCollective;
  thread.collective = collective;
}

void wait_for_block(const Instruction& in, Thread& thread) {
  if (!in.has("red") && in.count > 1)
    fail(in, "is for a part of the block, which is not implemented");
  thread.state = Thread::kAtBarrier;
}

using Results = std::array<u64, 2>;

// The lanes that are there, and that the mask in the last operand names.
u32 members(const Instruction& in, const Warp& warp, int lane) {
  return warp.present & warp.lanes[lane][in.last()];
}

u32 members_where(const Instruction& in, const Warp& warp, int lane, auto condition) {
  u32 chosen = 0;
  for (u32 left = members(in, warp, lane); left; left &= left - 1) {
    int other = std::countr_zero(left);
    chosen |= u32(condition(warp.lanes[other])) << other;
  }
  return chosen;
}

Results active_mask(const Instruction&, const Warp& warp, int) { return {warp.present}; }

Results shuffle(const Instruction& in, const Warp& warp, int lane) {
  const Operand* sources = &in[in.results];
  int distance = warp.lanes[lane][sources[1]] & 31, bounds = warp.lanes[lane][sources[2]];
  int segment = bounds >> 8 & 31, edge = (lane & segment) | (bounds & 31 & ~segment);
  int from = (lane & segment) | (distance & ~segment);
  if (in.has("up")) from = lane - distance;
  if (in.has("down")) from = lane + distance;
  if (in.has("bfly")) from = lane ^ distance;
  bool in_range = in.has("up") ? from >= edge : from <= edge;
  return {warp.lanes[in_range && u32(from) < warp.lanes.size() ? from : lane][sources[0]],
          in_range};
}

Results vote(const Instruction& in, const Warp& warp, int lane) {
  u32 ayes = members_where(in, warp, lane, [&](const Thread& other) { return other.holds(in[1]); });
  bool all = ayes == members(in, warp, lane);
  return {in.has("ballot") ? ayes : in.has("all") ? all : in.has("any") ? ayes != 0 : all || !ayes};
}

Results match(const Instruction& in, const Warp& warp, int lane) {
  const Operand& value = in[in.results];
  u32 alike = members_where(in, warp, lane, [&](const Thread& other) {
    return compare(other[value], warp.lanes[lane][value], in.type) == kEqual;
  });
  bool all = alike == members(in, warp, lane);
  return {in.has("any") || all ? alike : 0, all};
}

Results reduce(const Instruction& in, const Warp& warp, int lane) {
  u64 total = warp.lanes[lane][in[1]];
  for (u32 left = members(in, warp, lane) & ~(1u << lane); left; left &= left - 1) {
    total = combine(in, total, warp.lanes[std::countr_zero(left)][in[1]]);
  }
  return {total};
}

}  // namespace

const Table& control_instructions() {
  static const auto& table = *new Table{
      {"bra", always<branch>},          {"brx", always<branch_by_index>},
      {"call", always<call>},           {"ret", always<return_to_caller>},
      {"exit", always<exit_thread>},    {"nanosleep", always<skip>},
      {"griddepcontrol", always<skip>},
  };
  return table;
}

const Table& collective_instructions() {
  static const auto& table = *new Table{
      {"bar", always<wait_for_block>},
      {"barrier", always<wait_for_block>},
      {"bar.warp", always<wait_for_warp<nullptr>>},
      {"activemask", always<wait_for_warp<active_mask>>},
      {"shfl", always<wait_for_warp<shuffle>>},
      {"vote", always<wait_for_warp<vote>>},
      {"match", always<wait_for_warp<match>>},
      {"redux", always<wait_for_warp<reduce>>},
  };
  return table;
}

}  // namespace ptx
