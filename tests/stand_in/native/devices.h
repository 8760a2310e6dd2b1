// The two cards, and which of them each thread is using.
#pragma once

#include "common.h"

constexpr int kDevices = 2;
constexpr u64 kCapacity = 4ull << 30;

int current_device();
u64 context_of(int device);
