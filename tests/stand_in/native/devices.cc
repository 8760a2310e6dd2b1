#include "devices.h"

#include <cuda.h>
#include <driver_types.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "entry.h"
#include "graphs.h"
#include "log.h"
#include "scheduler.h"

namespace {

constexpr u64 kFirstContext = 0x100;
constexpr char kName[] = "stand-in driver";
int version = 12090;
bool has_context[kDevices];

// Each thread's stack of contexts. It is plain data, which outlasts the thread's destructors.
thread_local u64 contexts[16];
thread_local u32 depth;

// Those of an A100, but for the number of multiprocessors. Any other is 0, for "not supported".
int attribute(int which, int device) {
  static const auto& values = *new std::map<int, int>{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 166912},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 8},  // the fewest that TensorFlow will use
      {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1410000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1215000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 << 20},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
  };
  if (which == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) return device + 1;
  return values.contains(which) ? values.at(which) : 0;
}

void get_properties(cudaDeviceProp* out, int device) {
  auto get = [&](int which) { return attribute(which, device); };
  *out = {};
  strcpy(out->name, kName);
  out->totalGlobalMem = kCapacity;
  out->major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  out->warpSize = get(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  out->maxThreadsPerBlock = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  for (int axis = 0; axis < 3; ++axis) {
    out->maxThreadsDim[axis] = get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis);
    out->maxGridSize[axis] = get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis);
  }
  out->sharedMemPerBlock = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  out->sharedMemPerBlockOptin = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  out->sharedMemPerMultiprocessor = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  out->regsPerBlock = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  out->regsPerMultiprocessor = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  out->maxThreadsPerMultiProcessor = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  out->maxBlocksPerMultiProcessor = get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  out->multiProcessorCount = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  out->memoryBusWidth = get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  out->l2CacheSize = get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  out->unifiedAddressing = get(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  out->pciBusID = get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
}

// For torch. The headers here are CUDA 12's, from which 13's layout parts after the grid's size.
void get_properties_of_cuda_13(char* out, int device) {
  constexpr size_t kSize = 1008, kSharedPart = 348;
  cudaDeviceProp known;
  get_properties(&known, device);
  memset(out, 0, kSize);
  memcpy(out, &known, kSharedPart);
  auto put = [&](size_t offset, auto value) { memcpy(out + offset, &value, sizeof value); };
  put(360, known.major);
  put(384, known.multiProcessorCount);
  put(604, known.maxThreadsPerMultiProcessor);
  put(624, known.sharedMemPerMultiprocessor);
  put(672, known.sharedMemPerBlockOptin);
  put(688, known.maxBlocksPerMultiProcessor);
}

int checked(int device) {
  if (device < 0 || device >= kDevices) throw CudaError{CUDA_ERROR_INVALID_DEVICE};
  return device;
}

void set_version(int number) { version = number; }
void get_version(int* out) { *out = version; }
void get_count(int* out) { *out = kDevices; }
void get_handle(int* out, int device) { *out = checked(device); }
void get_name(char* out) { strcpy(out, kName); }
void get_uuid(char* out, int device) { memset(out, device + 1, sizeof(CUuuid)); }
void get_bus_id(char* out, int size, int device) {
  snprintf(out, size, "0000:%02d:00.0", device + 1);
}
void get_capacity(u64* out) { *out = kCapacity; }
void get_attribute(int* out, int which, int device) { *out = attribute(which, device); }
// Without it, a kernel that touches the other card's memory is caught.
void get_peer_access(int* out) { *out = 0; }
int refuse_peer_access() { return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED; }
int refuse_export_table() { return CUDA_ERROR_NOT_FOUND; }  // NVRTC asks, and does without

// On a card a context takes hundreds of megabytes, for as long as the process lives.
u64 made_context(int device) {
  if (!std::exchange(has_context[checked(device)], true)) note("context", device);
  return context_of(device);
}

void retain_context(u64* out, int device) { *out = made_context(device); }
void get_context(u64* out) { *out = contexts[depth]; }
void set_context(u64 context) { contexts[depth] = context; }
void push_context(u64 context) { contexts[++depth] = context; }
void get_device(int* out) { *out = contexts[depth] ? current_device() : 0; }
void set_device(int device) { set_context(made_context(device)); }

void get_context_state(int device, int* flags, int* active) {
  *flags = 0;
  *active = has_context[checked(device)];
}

void pop_context(u64* out) {
  if (out) *out = contexts[depth];
  contexts[depth] = 0;
  if (depth) --depth;
}

void get_device_of_context(int* out) {
  if (!contexts[depth]) throw CudaError{CUDA_ERROR_INVALID_CONTEXT};
  get_device(out);
}

void synchronize_device() {
  note("device sync", current_device());
  require_no_capture(current_device());
  wait_for_device(current_device());
  require_no_failed_launch();
}

}  // namespace

int current_device() {
  if (!contexts[depth]) set_device(0);  // as the runtime does, at a thread's first call
  return contexts[depth] - kFirstContext;
}

u64 context_of(int device) { return kFirstContext + device; }

EXPORT(cuInit, do_nothing);
EXPORT(cudaProfilerStart, do_nothing);  // torch takes the addresses of these two as it loads
EXPORT(cudaProfilerStop, do_nothing);
EXPORT(cuGetExportTable, refuse_export_table);
EXPORT(cuDriverGetVersion, get_version);
EXPORT(cudaDriverGetVersion, get_version);
EXPORT(cudaRuntimeGetVersion, get_version);
EXPORT(standInSetVersion, set_version);

EXPORT(cuDeviceGetCount, get_count);
EXPORT(cudaGetDeviceCount, get_count);
EXPORT(cuDeviceGet, get_handle);
EXPORT(cuDeviceGetName, get_name);
EXPORT(cuDeviceGetUuid, get_uuid);
EXPORT(cuDeviceGetUuid_v2, get_uuid);
EXPORT(cuDeviceGetPCIBusId, get_bus_id);
EXPORT(cudaDeviceGetPCIBusId, get_bus_id);
EXPORT(cuDeviceTotalMem_v2, get_capacity);
EXPORT(cuDeviceGetAttribute, get_attribute);
EXPORT(cudaDeviceGetAttribute, get_attribute);
EXPORT(cudaGetDeviceProperties_v2, get_properties);
EXPORT(cudaGetDeviceProperties, get_properties_of_cuda_13);
EXPORT(cuDeviceCanAccessPeer, get_peer_access);
EXPORT(cudaDeviceCanAccessPeer, get_peer_access);
EXPORT(cuCtxEnablePeerAccess, refuse_peer_access);

EXPORT(cuDevicePrimaryCtxRetain, retain_context);
EXPORT(cuDevicePrimaryCtxRelease_v2, do_nothing);
EXPORT(cuDevicePrimaryCtxSetFlags_v2, do_nothing);
EXPORT(cuDevicePrimaryCtxGetState, get_context_state);
EXPORT(cuCtxGetCurrent, get_context);
EXPORT(cuCtxSetCurrent, set_context);
EXPORT(cuCtxPushCurrent_v2, push_context);
EXPORT(cuCtxPopCurrent_v2, pop_context);
EXPORT(cuCtxGetDevice, get_device_of_context);
EXPORT(cudaGetDevice, get_device);
EXPORT(cudaSetDevice, set_device);
EXPORT(cuCtxSynchronize, synchronize_device);
EXPORT(cudaDeviceSynchronize, synchronize_device);
