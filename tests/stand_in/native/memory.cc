#include "memory.h"

#include <cuda.h>
#include <driver_types.h>
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "devices.h"
#include "entry.h"
#include "log.h"
#include "scheduler.h"

namespace {

// Device addresses lie in one range that cannot be read, and their bytes in a second, just after
// it. No address is used twice, so a use after a free is always caught.
constexpr u64 kRange = 1ull << 38;
constexpr u64 kPage = 4096, kGranularity = 2 << 20;
constexpr u64 kMostPoisoned = 8 << 20;
const u64 range_start =
    u64(mmap(0, 2 * kRange, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
u64 next_address = range_start;

auto& allocations = immortal<std::map<u64, Allocation>>();

u64 round_up(u64 value, u64 multiple) { return (value + multiple - 1) / multiple * multiple; }

u64 reserve(u64 size, u64 alignment) {
  u64 start = round_up(next_address, alignment);
  next_address = start + size + kPage;  // with a gap, for a kernel that overruns
  return start;
}

Allocation commit(u64 start, u64 size, int owner) {
  if (mprotect(bytes_at(start), size, PROT_READ | PROT_WRITE)) throw Fault("out of addresses");
  if (owner >= 0) {
    note("allocation", owner, size);
    memset(bytes_at(start), 0xFF, std::min(size, kMostPoisoned));  // NaN, or -1
  }
  return allocations[start] = {start, size, owner};
}

u64 free_bytes(int device) {
  u64 left = kCapacity;
  for (auto& [start, allocation] : allocations)
    left -= allocation.owner == device ? allocation.size : 0;
  return left;
}

void require_room(u64 size, int device) {
  if (size > free_bytes(device)) throw CudaError{CUDA_ERROR_OUT_OF_MEMORY};
}

void allocate(u64* out, u64 size) {
  require_room(size, current_device());
  *out = size ? commit(reserve(size, kPage), size, current_device()).start : 0;
}

void allocate_pinned(u64* out, u64 size) {
  note("allocation", kPinned, size);
  *out = u64(mmap(0, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  allocations[*out] = {*out, size, kPinned};
}

// As in CUDA, this first waits for all that might use the memory.
void release(u64 address) {
  if (!address) return;
  Allocation allocation = allocations.at(address);
  note("device sync", allocation.owner, allocation.size, "free");
  for (int device = 0; device < kDevices; ++device) {
    if (allocation.owner == device || allocation.owner == kPinned) wait_for_device(device);
  }
  allocations.erase(address);
  madvise(bytes_at(address), allocation.size, MADV_DONTNEED);
}

void get_room(u64* free, u64* total) {
  *free = free_bytes(current_device());
  *total = kCapacity;
}

// TensorFlow and JAX allocate in three steps. The handle of the second is just its device.
void get_granularity(u64* out) { *out = kGranularity; }
void reserve_addresses(u64* out, u64 size) { *out = reserve(size, kGranularity); }
void map_handle(u64 start, u64 size, u64, u64 handle) {
  commit(start, size, handle - context_of(0));
}

void create_handle(u64* out, u64 size, const CUmemAllocationProp* properties) {
  require_room(size, properties->location.id);
  *out = context_of(properties->location.id);
}

const Allocation& known_allocation(u64 address) {
  const Allocation* allocation = find_allocation(address);
  if (!allocation) throw CudaError{CUDA_ERROR_INVALID_VALUE};
  return *allocation;
}

void get_address_range(u64* start, u64* size, u64 address) {
  if (start) *start = known_allocation(address).start;
  if (size) *size = known_allocation(address).size;
}

void get_pointer_attributes(cudaPointerAttributes* out, void* pointer) {
  const Allocation* allocation = find_allocation(u64(pointer));
  bool on_device = allocation && allocation->owner != kPinned;
  out->type = on_device    ? cudaMemoryTypeDevice
              : allocation ? cudaMemoryTypeHost
                           : cudaMemoryTypeUnregistered;
  out->device = on_device ? std::max(allocation->owner, 0) : 0;
  out->devicePointer = allocation ? pointer : nullptr;
  out->hostPointer = on_device ? nullptr : pointer;
}

// `allocation` is null for pageable memory, of which every attribute is 0.
void describe(void* out, int which, u64 address, const Allocation* allocation) {
  Allocation known = allocation ? *allocation : Allocation{};
  int device = std::max(known.owner, 0);
  auto put = [&]<class T>(T value) { *(T*)out = allocation ? value : T(); };
  switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(context_of(device));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(device);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(address);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(known.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(known.size);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return put(0);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(known.owner == kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
  }
  throw Fault("attribute " + std::to_string(which) + " is not implemented");
}

void describe_one(void* out, int which, u64 address) {
  describe(out, which, address, &known_allocation(address));
}

void describe_several(u32 count, const int* which, void** out, u64 address) {
  for (u32 n = 0; n < count; ++n) describe(out[n], which[n], address, find_allocation(address));
}

void get_pinned_flags(u32* out, u64 address) {
  if (known_allocation(address).owner != kPinned) throw CudaError{CUDA_ERROR_INVALID_VALUE};
  *out = 0;
}

}  // namespace

const Allocation* find_allocation(u64 address) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  return found->second.holds(address) ? &found->second : nullptr;
}

bool is_device_address(u64 address) { return address - range_start < kRange; }
char* bytes_at(u64 address) {
  return (char*)(is_device_address(address) ? address + kRange : address);
}
Allocation allocate_for_every_device(u64 size) {
  return commit(reserve(size, kPage), size, kEveryDevice);
}

EXPORT(cuMemAlloc_v2, allocate);
EXPORT(cudaMalloc, allocate);
EXPORT(cuMemHostAlloc, allocate_pinned);
EXPORT(cudaHostAlloc, allocate_pinned);
EXPORT(cudaMallocHost, allocate_pinned);
EXPORT(cuMemFree_v2, release);
EXPORT(cudaFree, release);
EXPORT(cuMemFreeHost, release);
EXPORT(cudaFreeHost, release);
EXPORT(cuMemGetInfo_v2, get_room);
EXPORT(cudaMemGetInfo, get_room);

EXPORT(cuMemGetAllocationGranularity, get_granularity);
EXPORT(cuMemAddressReserve, reserve_addresses);
EXPORT(cuMemCreate, create_handle);
EXPORT(cuMemMap, map_handle);
EXPORT(cuMemSetAccess, do_nothing);
EXPORT(cuMemUnmap, release);
EXPORT(cuMemRelease, do_nothing);
EXPORT(cuMemAddressFree, do_nothing);

EXPORT(cuMemGetAddressRange_v2, get_address_range);
EXPORT(cudaPointerGetAttributes, get_pointer_attributes);
EXPORT(cuPointerGetAttribute, describe_one);
EXPORT(cuPointerGetAttributes, describe_several);
EXPORT(cudaHostGetFlags, get_pinned_flags);
EXPORT(standInBytesAt, bytes_at);
