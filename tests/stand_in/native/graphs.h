// CUDA graphs, and the capture of a stream into one.
#pragma once

#include <cuda.h>

#include <string>

#include "scheduler.h"

// A kernel, a copy or a fill: what either a stream or a graph can take.
struct Command {
  int type;  // a CUgraphNodeType
  Work work;
  // For the log, which gets a line each time that the command is queued, unless `kind` is empty.
  std::string kind, name;
  u64 bytes = 0;
};

// Queues the command or, while the stream is being captured, adds it to the graph and returns null.
Mark enqueue(Stream& stream, const Command& command);
// A wait for the whole device, from any thread, fails and spoils each capture that is open on it.
void require_no_capture(int device);
