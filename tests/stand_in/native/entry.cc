// What all entry points share: the lock, errors, and being looked up by name.
#include "entry.h"

#include <cuda.h>
#include <dlfcn.h>

#include <map>
#include <string_view>
#include <utility>

#include "log.h"

std::mutex& driver_lock = immortal<std::mutex>();

namespace {

auto& forced_statuses = immortal<std::map<std::string, int, std::less<>>>();
thread_local int last_error;

int failed(std::string_view name, int status) {
  if (name.starts_with("cuda")) last_error = status;  // only the runtime remembers
  return status;
}

void force_status(const char* name, int status) {
  if (status) {
    forced_statuses[name] = status;
  } else {
    forced_statuses.erase(name);
  }
}

void report_missing(const char* name) {
  note_fault(std::string(name) + " is not implemented");
  throw CudaError{failed(name, CUDA_ERROR_NOT_SUPPORTED)};
}

int peek_at_last_error() { return last_error; }
int take_last_error() { return std::exchange(last_error, 0); }
const char* error_text() { return "error from the stand-in driver"; }

// Only the names that the package looks for in a message.
const char* runtime_error_name(int status) {
  return status == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED   ? "cudaErrorStreamCaptureUnsupported"
         : status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ? "cudaErrorStreamCaptureInvalidated"
                                                           : error_text();
}

void get_error_name(int status, const char** out) {
  *out = status == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED   ? "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"
         : status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ? "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
                                                           : error_text();
}

void get_error_text(int, const char** out) { *out = error_text(); }

// Whatever version is asked for, this gives the newest.
int find_entry(const char* name, void** out, int* not_found) {
  void* self = dlopen("libstandin.so", RTLD_NOW | RTLD_NOLOAD);
  for (const char* suffix : {"_v3", "_v2", ""}) {
    *out = dlsym(self, (std::string(name) + suffix).c_str());
    if (*out) break;
  }
  if (not_found) *not_found = !*out;
  return 0;
}

}  // namespace

u64 enter(const char* name, const std::function<u64()>& body) {
  std::lock_guard held(driver_lock);
  if (auto forced = forced_statuses.find(name); forced != forced_statuses.end()) {
    return failed(name, forced->second);
  }
  try {
    return body();
  } catch (const CudaError& error) {
    return failed(name, error.status);
  } catch (const std::exception& error) {
    note_fault(std::string(name) + ": " + error.what());
    return failed(name, CUDA_ERROR_UNKNOWN);
  }
}

// These do without the lock. `dlsym` takes the loader's, under which libraries register kernels.
#pragma GCC visibility push(default)
int get_proc_address(const char*, void**, int, u64, int*) asm("cuGetProcAddress_v2");
int get_proc_address(const char* name, void** out, int, u64, int* not_found) {
  return find_entry(name, out, not_found);
}
extern "C" int cudaGetDriverEntryPointByVersion(const char* name, void** out, int, u64,
                                                int* not_found) {
  return find_entry(name, out, not_found);
}
extern "C" int cudaGetDriverEntryPoint(const char* name, void** out, u64, int* not_found) {
  return find_entry(name, out, not_found);
}
#pragma GCC visibility pop

EXPORT(cudaPeekAtLastError, peek_at_last_error);
EXPORT(cudaGetLastError, take_last_error);
EXPORT(cudaGetErrorName, runtime_error_name);
EXPORT(cudaGetErrorString, error_text);
EXPORT(cuGetErrorName, get_error_name);
EXPORT(cuGetErrorString, get_error_text);
EXPORT(cublasGetStatusString, error_text);
EXPORT(cublasLtGetStatusString, error_text);
EXPORT(nvmlErrorString, error_text);
EXPORT(ncclGetErrorString, error_text);
EXPORT(ncclGetLastError, error_text);

EXPORT(standInForceStatus, force_status);
// The build gives each function of CUDA's headers a weak definition that calls this.
EXPORT(standInMissing, report_missing);
