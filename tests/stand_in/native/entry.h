// Turns a plain C++ function into an entry point of a CUDA library.
//
// `EXPORT(cuName, function)` takes the driver's lock, and turns exceptions into statuses. A
// function that returns nothing reports success. It may leave out the last arguments if it has no
// use for them.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <type_traits>

#include "common.h"

// Held during every call, except while the call waits.
extern std::mutex& driver_lock;

u64 enter(const char* name, const std::function<u64()>& body);

template <size_t length>
struct EntryName {
  constexpr EntryName(const char (&name)[length]) { std::copy_n(name, length, text); }
  char text[length];
};

template <EntryName name, auto function>
struct Entry;

template <EntryName name, class Result, class... Arguments, Result (*function)(Arguments...)>
struct Entry<name, function> {
  static u64 call(Arguments... arguments) {
    return enter(name.text, [&]() -> u64 {
      if constexpr (std::is_void_v<Result>) {
        function(arguments...);
        return 0;
      } else {
        return u64(function(arguments...));
      }
    });
  }
};

// An indirect function lets a symbol stand for a template's instance, whatever cuda.h declares.
#define EXPORT(name, function)                                                      \
  extern "C" void* resolve_##name() { return (void*)Entry<#name, function>::call; } \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("resolve_" #name)]] void      \
  exported_##name() asm(#name)

// For a call whose effect the stand-in has no need to model.
inline void do_nothing() {}
