// CUDA's ordering rules, and nothing more: whatever they do not forbid may happen.
//
// Work is a graph. An operation waits for the one before it on its stream, and for the events that
// it names. A device's legacy default stream and its blocking streams also wait for each other.
// Work runs as late as that allows or, given a seed, in a random order.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "common.h"

struct Operation;
using Mark = std::shared_ptr<Operation>;  // a point in a stream; null has always passed
using Work = std::function<void()>;

struct Stream {
  int device;
  bool blocking;
  bool is_legacy = false;
  bool is_captured = false;
  std::deque<Mark> queue;
  double speed = -1;  // in a random order, the chance of one more step; drawn when first needed

  Mark end() const { return queue.empty() ? nullptr : queue.back(); }
};

Stream& new_stream(int device, bool blocking);
// Takes the handles of the default stream too, for the current device.
Stream& stream_of(Stream* handle);

Mark submit(Stream& stream, Work work = nullptr, std::vector<Mark> after = {});
// `callback` is the caller's code. It runs on a thread of its own, without the driver's lock.
void submit_callback(Stream& stream, Work callback);

// These run what the host is waiting for, and nothing else.
void wait_for(Mark mark);
void wait_for_device(int device);
bool has_passed(Mark mark);
