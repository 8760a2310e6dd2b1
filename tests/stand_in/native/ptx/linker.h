// Puts a kernel and the functions that it calls in one array of instructions.
#pragma once

#include "module.h"

namespace ptx {

// Each function gets registers and local memory of its own. So there is no stack, and no recursion.
Kernel link(Module& module, const std::string& name);

}  // namespace ptx
