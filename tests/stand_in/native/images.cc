#include "images.h"

#include <dlfcn.h>

#include <cstring>

#include "common.h"

namespace {

constexpr u32 kWrapperMagic = 0x466243b1, kFatBinaryMagic = 0xba55ed50;

struct Wrapper {
  u32 magic, version;
  const char* fat_binary;
};

struct FatBinary {
  u32 magic;
  u16 version, header_size;
  u64 size;
};

struct FatEntry {
  static constexpr u16 kPtx = 1;
  static constexpr u64 kLz4 = 0x2000, kZstd = 0x8000;

  u16 kind, version;
  u32 header_size;
  u64 padded_size;
  u32 packed_size, unused[5];
  u64 flags, unused_too, unpacked_size;
};

template <class T>
T read(const char* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

// TensorFlow's kernels come as LZ4 blocks: runs of literals, each followed by an earlier match.
std::string unpack_lz4(const u8* next, u64 packed_size, u64 size) {
  std::string text;
  auto length = [&](u64 total) {
    for (u8 more = total == 15 ? 255 : 0; more == 255; total += more) more = *next++;
    return total;
  };
  for (const u8* end = next + packed_size; next < end;) {
    u8 token = *next++;
    u64 literals = length(token >> 4);
    text.append((const char*)next, literals);
    next += literals;
    if (next >= end || text.size() >= size) break;
    u64 distance = next[0] | next[1] << 8;
    next += 2;
    for (u64 left = length(token & 15) + 4; left--;) text.push_back(text[text.size() - distance]);
  }
  return text;
}

std::string unpack_zstd(const char* packed, u64 packed_size, u64 size) {
  void* library = dlopen("libzstd.so.1", RTLD_NOW);
  if (!library) throw Fault("libzstd.so.1 is needed to unpack a kernel");
  auto unpack = (size_t (*)(void*, size_t, const void*, size_t))dlsym(library, "ZSTD_decompress");
  std::string text(size, 0);
  unpack(text.data(), size, packed, packed_size);
  return text;
}

std::string unpack(const FatEntry& entry, const char* data) {
  if (entry.flags & FatEntry::kLz4)
    return unpack_lz4((const u8*)data, entry.packed_size, entry.unpacked_size);
  if (entry.flags & FatEntry::kZstd)
    return unpack_zstd(data, entry.packed_size, entry.unpacked_size);
  return std::string(data, entry.padded_size);
}

}  // namespace

std::string ptx_in(const char* image) {
  if (read<u32>(image) == kWrapperMagic) image = read<Wrapper>(image).fat_binary;
  if (!memcmp(image, "\177ELF", 4)) return "";
  if (read<u32>(image) != kFatBinaryMagic) return image;

  auto header = read<FatBinary>(image);
  const char* next = image + header.header_size;
  for (const char* end = next + header.size; next < end;) {
    auto entry = read<FatEntry>(next);
    next += entry.header_size;
    if (entry.kind == FatEntry::kPtx) return unpack(entry, next).c_str();  // without the padding
    next += entry.padded_size;
  }
  return "";
}
