// Loads, stores and atomics. Threads take turns on one core, so a plain update is atomic.
#include "instructions.h"

namespace ptx {
namespace {

char* locate(const Instruction& in, Thread& thread, u64 address, u64 size) {
  BlockMemory& block = *thread.block;
  if (address % size) fail(in, "has a misaligned address");
  auto within = [&](u64 start, u64 length) { return address - start < length; };
  if (within(kParameterWindow, block.parameters.size()))
    return (char*)&block.parameters[address - kParameterWindow];
  if (within(kLocalWindow, thread.local.size())) return &thread.local[address - kLocalWindow];
  if (within(kSharedWindow, block.shared.size())) return &block.shared[address - kSharedWindow];
  if (within(kDynamicShared, block.dynamic_shared.size()))
    return &block.dynamic_shared[address - kDynamicShared];
  if (!block.recent.holds(address)) {
    const Allocation* found = find_allocation(address);
    if (!found || (found->owner >= 0 && found->owner != block.device))
      fail(in, "has an illegal address");
    block.recent = *found;
  }
  return bytes_at(address);
}

char* locate(const Instruction& in, Thread& thread, const Operand& operand, u64 size) {
  // An address in these spaces may come in a 32-bit register.
  u64 address = in.has("shared") || in.has("local") ? u32(thread[operand]) : thread[operand];
  return locate(in, thread, address, size);
}

u64 read(const char* bytes, Type type) {
  u64 bits = 0;
  memcpy(&bits, bytes, type.bytes());
  return type.kind == Type::kSigned ? u64(whole(bits, type)) : bits;
}

void write(char* bytes, Type type, u64 bits) { memcpy(bytes, &bits, type.bytes()); }

void load(const Instruction& in, Thread& thread) {
  char* bytes = locate(in, thread, in[in.results], in.type.bytes() * in.results);
  for (int n = 0; n < in.results; ++n)
    thread.write(in[n], read(bytes + n * in.type.bytes(), in.type));
}

void store(const Instruction& in, Thread& thread) {
  char* bytes = locate(in, thread, in[0], in.type.bytes() * (in.count - 1));
  for (int n = 1; n < in.count; ++n)
    write(bytes + (n - 1) * in.type.bytes(), in.type, thread[in[n]]);
}

void update(const Instruction& in, Thread& thread) {
  char* bytes = locate(in, thread, in[1], in.type.bytes());
  u64 old = read(bytes, in.type);
  write(bytes, in.type, combine(in, old, thread[in[2]], thread[in[3]]));
  thread.write(in[0], old);
}

// `cp.async`, done at once. What the source is short of is filled with zeros.
void copy_to_shared(const Instruction& in, Thread& thread) {
  u32 size = thread[in[2]], given = in.count > 3 ? thread[in[3]] : size;
  char* target = locate(in, thread, in[0], size);
  memset(target, 0, size);
  if (given) memcpy(target, locate(in, thread, thread[in[1]], size), given);
}

void test_space(const Instruction& in, Thread& thread) {
  u64 address = thread[in[1]], window = address / kWindowSize * kWindowSize;
  thread.write(in[0], in.has("shared")  ? window == kSharedWindow
                      : in.has("local") ? window == kLocalWindow
                                        : window > kParameterWindow);
}

}  // namespace

void copy_local(const Instruction& in, Thread& thread) {
  memcpy(&thread.local[in[0].offset - kLocalWindow], &thread.local[in[1].offset - kLocalWindow],
         in[2].offset);
}

u64 combine(const Instruction& in, u64 old, u64 value, u64 replacement) {
  Type type = in.type;
  auto real_sum = [&](int shift) {
    return real_bits(real(old >> shift, type) + real(value >> shift, type), type) << shift;
  };
  if (in.has("add"))
    return !type.is_real() ? old + value : type.is_pair ? real_sum(0) | real_sum(16) : real_sum(0);
  if (in.has("min")) return compare(value, old, type) == kLess ? value : old;
  if (in.has("max")) return compare(value, old, type) == kGreater ? value : old;
  if (in.has("and")) return old & value;
  if (in.has("or")) return old | value;
  if (in.has("xor")) return old ^ value;
  if (in.has("exch")) return value;
  if (in.has("cas")) return compare(old, value, type) == kEqual ? replacement : old;
  if (in.has("inc")) return u32(old) >= u32(value) ? 0 : old + 1;
  if (in.has("dec")) return !u32(old) || u32(old) > u32(value) ? value : old - 1;
  fail(in, "names no operation");
}

const Table& memory_instructions() {
  static const auto& table = *new Table{
      {"ld", always<load>},
      {"ldu", always<load>},
      {"st", always<store>},
      {"atom", always<update>},
      {"red", always<update>},
      {"cp.ca", always<copy_to_shared>},
      {"cp.cg", always<copy_to_shared>},
      {"cp.commit_group", always<skip>},
      {"cp.wait_group", always<skip>},
      {"cp.wait_all", always<skip>},
      {"isspacep", always<test_space>},
      {"membar", always<skip>},
      {"fence", always<skip>},
      {"prefetch", always<skip>},
  };
  return table;
}

}  // namespace ptx
