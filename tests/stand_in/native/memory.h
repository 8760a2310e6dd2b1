// Device memory and pinned memory. As on a card, the host cannot read a device's address.
#pragma once

#include "common.h"

// What an allocation can belong to, besides a device.
constexpr int kPinned = -1, kEveryDevice = -2;

struct Allocation {
  u64 start = 0, size = 0;
  int owner = kEveryDevice;

  bool holds(u64 address) const { return address - start < size; }
};

// Null for pageable host memory, and for an address that has been freed.
const Allocation* find_allocation(u64 address);
bool is_device_address(u64 address);
// Where the bytes of any address really lie.
char* bytes_at(u64 address);
// For a module's variables and constants.
Allocation allocate_for_every_device(u64 size);
