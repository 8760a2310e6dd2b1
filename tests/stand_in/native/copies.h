// Copies and fills as commands, for a graph's nodes.
#pragma once

#include "graphs.h"

Command copy_command(u64 target, u64 source, u64 size);
// `count` elements of `width` bytes.
Command fill_command(u64 target, u32 value, u32 width, u64 count);
