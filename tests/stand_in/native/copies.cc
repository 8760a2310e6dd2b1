// Copies and fills. Each blocks the host only where CUDA says that it does.
#include "copies.h"

#include <cstring>

#include "entry.h"
#include "memory.h"

namespace {

enum class Place { kDevice, kPinnedHost, kPageableHost };
using enum Place;

Place place_of(u64 address, u64 size) {
  const Allocation* allocation = find_allocation(address);
  if (allocation ? !allocation->holds(address + size - 1) : is_device_address(address)) {
    throw Fault(std::to_string(size) + " bytes lie outside any allocation");
  }
  return !allocation ? kPageableHost : allocation->owner == kPinned ? kPinnedHost : kDevice;
}

const char* kind_of_copy(u64 target, Place to, u64 source, Place from) {
  if (to != kDevice) return "download";
  if (from != kDevice) return from == kPinnedHost ? "upload" : "pageable upload";
  int a = find_allocation(target)->owner, b = find_allocation(source)->owner;
  return a != b && a >= 0 && b >= 0 ? "peer copy" : "copy";
}

void copy_async(u64 target, u64 source, u64 size, Stream* handle) {
  if (!size) return;
  Mark copied = enqueue(stream_of(handle), copy_command(target, source, size));
  if (place_of(target, size) == kPageableHost) wait_for(copied);
}

void copy(u64 target, u64 source, u64 size) {
  if (!size) return;
  copy_async(target, source, size, nullptr);
  if (place_of(target, size) == kPinnedHost || place_of(source, size) == kPinnedHost) {
    wait_for(stream_of(nullptr).end());
  }
}

void copy_async_of_kind(u64 target, u64 source, u64 size, int, Stream* stream) {
  copy_async(target, source, size, stream);
}

void copy_to_peer(u64 target, u64, u64 source, u64, u64 size, Stream* stream) {
  copy_async(target, source, size, stream);
}

template <class T>
void fill_async(u64 target, T value, u64 count, Stream* handle) {
  if (count) enqueue(stream_of(handle), fill_command(target, value, sizeof(T), count));
}

template <class T>
void fill(u64 target, T value, u64 count) {
  fill_async(target, value, count, nullptr);
}

}  // namespace

Command copy_command(u64 target, u64 source, u64 size) {
  Place to = place_of(target, size), from = place_of(source, size);
  // The driver stages pageable memory before it returns, and may send it much later.
  std::string staged = from == kPageableHost ? std::string((char*)source, size) : "";
  auto work = [=] {
    memmove(bytes_at(target), from == kPageableHost ? staged.data() : bytes_at(source), size);
  };
  return {CU_GRAPH_NODE_TYPE_MEMCPY, work, kind_of_copy(target, to, source, from), "", size};
}

Command fill_command(u64 target, u32 value, u32 width, u64 count) {
  if (place_of(target, count * width) == kPageableHost) throw Fault("a fill of host memory");
  auto work = [=] {
    auto fill = [&]<class T>(T element) { std::fill_n((T*)bytes_at(target), count, element); };
    width == 1 ? fill(u8(value)) : width == 2 ? fill(u16(value)) : fill(value);
  };
  return {CU_GRAPH_NODE_TYPE_MEMSET, work};
}

EXPORT(cuMemcpyAsync, copy_async);
EXPORT(cuMemcpyHtoDAsync_v2, copy_async);
EXPORT(cuMemcpyDtoHAsync_v2, copy_async);
EXPORT(cuMemcpyDtoDAsync_v2, copy_async);
EXPORT(cudaMemcpyAsync, copy_async_of_kind);
EXPORT(cuMemcpyPeerAsync, copy_to_peer);
EXPORT(cudaMemcpyPeerAsync, copy_to_peer);
EXPORT(cuMemcpy, copy);
EXPORT(cuMemcpyHtoD_v2, copy);
EXPORT(cuMemcpyDtoH_v2, copy);
EXPORT(cuMemcpyDtoD_v2, copy);
EXPORT(cudaMemcpy, copy);

EXPORT(cuMemsetD8Async, fill_async<u8>);
EXPORT(cuMemsetD32Async, fill_async<u32>);
EXPORT(cudaMemsetAsync, fill_async<u8>);
EXPORT(cuMemsetD8_v2, fill<u8>);
EXPORT(cuMemsetD32_v2, fill<u32>);
EXPORT(cudaMemset, fill<u8>);
