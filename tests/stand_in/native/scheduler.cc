// A host that polls, or that expects a callback, never says that it is waiting. It is taken to be
// once it has queued nothing for a while: the driver's `patience`.
#include "scheduler.h"

#include <chrono>
#include <condition_variable>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "devices.h"
#include "entry.h"
#include "log.h"

struct Operation {
  Stream* stream;
  Work work;
  // Work on other streams comes first, so that it overtakes as much of this stream's as it can.
  std::vector<Mark> needs;
  bool is_callback = false;
  bool done = false;
};

namespace {

using Clock = std::chrono::steady_clock;

auto& streams = immortal<std::deque<Stream>>();
auto& callbacks = immortal<std::deque<Mark>>();      // in the order of their submission
auto& due_callbacks = immortal<std::deque<Mark>>();  // those that somebody has found ready
auto& changed = immortal<std::condition_variable_any>();
auto& random_order = immortal<std::optional<std::mt19937>>();
Clock::duration patience = std::chrono::milliseconds(1);
Clock::time_point last_submission;
thread_local bool is_callback_thread;

bool is_pending(const Mark& mark) { return mark && !mark->done; }

Stream& legacy_stream(int device) {
  while (streams.size() < kDevices) streams.push_back({int(streams.size()), true, true});
  return streams[device];
}

Mark next_need(Operation& operation) {
  std::erase_if(operation.needs, [](const Mark& need) { return !is_pending(need); });
  if (operation.needs.empty()) return nullptr;
  return operation.needs[random_order ? (*random_order)() % operation.needs.size() : 0];
}

// Runs an operation that needs nothing more. A callback may only be passed to its thread.
void start(Mark operation) {
  if (operation->is_callback && !is_callback_thread) {
    due_callbacks.push_back(operation);
    changed.notify_all();
    return;
  }
  Work work = std::exchange(operation->work, nullptr);
  if (operation->is_callback) {
    driver_lock.unlock();
    work();
    driver_lock.lock();
    changed.notify_all();
  } else if (work) {
    try {
      work();
    } catch (const std::exception& error) {
      note_failed_launch(error.what());
    }
  }
  operation->done = true;
  operation->stream->queue.pop_front();
}

void complete(Mark mark) {
  for (std::vector<Mark> stack{mark}; !stack.empty();) {
    Mark operation = stack.back();
    if (!is_pending(operation)) {
      stack.pop_back();
    } else if (Mark need = next_need(*operation)) {
      stack.push_back(need);
    } else {
      start(operation);
      changed.wait(driver_lock, [&] { return operation->done; });
    }
  }
}

// In a random order, lets each stream advance at a speed of its own.
void let_time_pass() {
  if (!random_order) return;
  std::vector<Stream*> busy;
  for (Stream& stream : streams) {
    if (stream.end()) busy.push_back(&stream);
  }
  std::shuffle(busy.begin(), busy.end(), *random_order);
  constexpr double kSpeeds[] = {0, 0.03, 0.3, 0.9};
  for (Stream* stream : busy) {
    if (stream->speed < 0) stream->speed = kSpeeds[(*random_order)() % std::size(kSpeeds)];
    while (stream->end() && std::bernoulli_distribution(stream->speed)(*random_order)) {
      Mark head = stream->queue.front();
      if (next_need(*head)) break;
      start(head);
      if (!head->done) break;
    }
  }
}

void serve_callbacks() {
  is_callback_thread = true;
  for (std::lock_guard held(driver_lock);;) {
    while (!callbacks.empty() && callbacks.back()->done) callbacks.pop_back();
    if (!due_callbacks.empty()) {
      Mark due = due_callbacks.front();
      due_callbacks.pop_front();
      complete(due);
    } else if (callbacks.empty()) {
      changed.wait(driver_lock);
    } else if (Clock::now() < last_submission + patience) {
      changed.wait_until(driver_lock, last_submission + patience);
    } else {
      complete(callbacks.back());  // the newest, which lets the most work overtake
    }
  }
}

bool has_work_besides(Stream* excepted) {
  auto is_work = [](const Mark& operation) { return operation->work && !operation->is_callback; };
  return std::ranges::any_of(streams, [&](Stream& stream) {
    return &stream != excepted && std::ranges::any_of(stream.queue, is_work);
  });
}

// 0 is the latest order.
void set_order(u32 seed) {
  random_order = seed ? std::optional(std::mt19937(seed)) : std::nullopt;
  for (Stream& stream : streams) stream.speed = -1;
}

void set_patience(u32 milliseconds) {
  patience = std::chrono::milliseconds(milliseconds);
  changed.notify_all();
}

}  // namespace

Stream& new_stream(int device, bool blocking) {
  legacy_stream(device);  // they come first
  return streams.emplace_back(device, blocking);
}

Stream& stream_of(Stream* handle) {
  if (u64(handle) == 2) throw Fault("the per-thread default stream is not implemented");
  return u64(handle) < 2 ? legacy_stream(current_device()) : *handle;
}

Mark submit(Stream& stream, Work work, std::vector<Mark> needs) {
  if (stream.is_captured) throw Fault("only kernels, copies and fills can be captured");
  let_time_pass();
  last_submission = Clock::now();
  if (stream.is_legacy) {
    for (Stream& other : streams) {
      if (other.blocking && other.device == stream.device && !other.is_legacy) {
        needs.push_back(other.end());
      }
    }
  } else if (stream.blocking) {
    needs.push_back(legacy_stream(stream.device).end());
  }
  needs.push_back(stream.end());
  if (!work && std::ranges::none_of(needs, is_pending)) return nullptr;
  return stream.queue.emplace_back(new Operation{&stream, std::move(work), std::move(needs)});
}

void submit_callback(Stream& stream, Work callback) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(serve_callbacks).detach(); });
  callbacks.push_back(submit(stream, std::move(callback)));
  callbacks.back()->is_callback = true;
  changed.notify_all();
}

void wait_for(Mark mark) {
  complete(mark);
  require_no_failed_launch();
}

void wait_for_device(int device) {
  std::vector<Mark> ends;
  for (Stream& stream : streams) {
    if (stream.device == device) ends.push_back(stream.end());
  }
  // The newest stream first, since the order of creation is the one that hides races.
  std::for_each(ends.rbegin(), ends.rend(), complete);
}

bool has_passed(Mark mark) {
  let_time_pass();
  if (Clock::now() >= last_submission + patience) complete(mark);
  return !is_pending(mark);
}

EXPORT(standInSetOrder, set_order);
EXPORT(standInSetPatience, set_patience);
EXPORT(standInHasWorkBesides, has_work_besides);
