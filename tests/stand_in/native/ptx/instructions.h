// From an opcode to the function that carries it out. Each family of instructions has a table.
#pragma once

#include <map>

#include "thread.h"

namespace ptx {

struct NotImplemented {};

// Fills in the types, the modifiers and the handler, or throws `NotImplemented`.
void decode(View opcode, Instruction& instruction);
bool makes_threads_meet(View opcode);

// A key is a name such as "mul", or a name and one modifier such as "mul.wide", which goes first.
// Its value picks the handler for the instruction's type, or gives null if there is none.
using Table = std::map<View, Handler (*)(const Instruction&)>;
const Table& arithmetic_instructions();
const Table& conversion_instructions();
const Table& memory_instructions();
const Table& control_instructions();
const Table& collective_instructions();

template <Handler handler>
Handler always(const Instruction&) {
  return handler;
}

[[noreturn]] void fail(const Instruction& instruction, const char* why);
void fail_as_not_implemented(const Instruction& instruction, Thread&);
inline void skip(const Instruction&, Thread&) {}
// Passes an argument or a result. The operands are the target, the source and the size.
void copy_local(const Instruction& instruction, Thread& thread);
// The operation that an atomic or a reduction names among its modifiers.
u64 combine(const Instruction& instruction, u64 old, u64 value, u64 replacement = 0);

}  // namespace ptx
