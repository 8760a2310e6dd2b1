#include "log.h"

#include <cuda.h>

#include <cstdio>
#include <utility>

#include "entry.h"

namespace {

auto& calls = immortal<std::string>();
auto& faults = immortal<std::string>();
bool a_launch_failed;

const char* take(std::string& lines) {
  thread_local std::string taken;
  taken = std::exchange(lines, "");
  return taken.c_str();
}

const char* take_log() { return take(calls); }

const char* take_faults() {
  a_launch_failed = false;
  return take(faults);
}

}  // namespace

void note(std::string_view kind, int device, u64 bytes, std::string_view name) {
  calls.append(kind).append("\t" + std::to_string(device) + "\t" + std::to_string(bytes) + "\t");
  calls.append(name.substr(0, 200)).append("\n");
}

void note_fault(const std::string& what) {
  faults += what + '\f';
  // At once, since a framework may abort before a test can ask.
  fprintf(stderr, "stand-in: %s\n", what.c_str());
}

void note_failed_launch(const std::string& what) {
  note_fault(what);
  a_launch_failed = true;
}

void require_no_failed_launch() {
  if (a_launch_failed) throw CudaError{CUDA_ERROR_LAUNCH_FAILED};
}

EXPORT(standInTakeLog, take_log);
EXPORT(standInTakeFaults, take_faults);
