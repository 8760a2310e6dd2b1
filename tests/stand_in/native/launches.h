// A launch as a command, for a graph's node.
#pragma once

#include "graphs.h"

// The arguments are copied now, as CUDA copies them.
Command kernel_command(const CUDA_KERNEL_NODE_PARAMS& launch);
