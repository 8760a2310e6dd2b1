// Reading PTX's text: words, numbers, and the declaration of a variable.
#pragma once

#include <string_view>
#include <vector>

#include "../common.h"

namespace ptx {

using View = std::string_view;
constexpr View kGaps = " \t\r\n,";

View trim(View text);
// Leaves out empty parts.
std::vector<View> split(View text, View separators);
u64 literal(View text);

// Such as `.global .align 4 .b8 table[8] = {1, 0, 0, 0, 2, 0, 0, 0}`.
struct Declaration {
  explicit Declaration(View text);
  // Gives it the next free offset of an area, of which `used` bytes are taken.
  u32 place(u32& used) const;

  std::string name;
  View space;
  u32 element_bytes = 0, alignment = 1;
  u64 size = 0;
  std::vector<View> values;
};

}  // namespace ptx
