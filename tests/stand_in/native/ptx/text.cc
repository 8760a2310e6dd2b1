#include "text.h"

#include <algorithm>

#include "values.h"

namespace ptx {

View trim(View text) {
  while (!text.empty() && isspace(text.front())) text.remove_prefix(1);
  while (!text.empty() && isspace(text.back())) text.remove_suffix(1);
  return text;
}

std::vector<View> split(View text, View separators) {
  std::vector<View> parts;
  for (size_t start = text.find_first_not_of(separators); start != View::npos;) {
    size_t end = text.find_first_of(separators, start);
    parts.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return parts;
}

u64 literal(View view) {
  std::string text(view);
  bool is_float_bits = text.size() > 2 && text[0] == '0' && strchr("fFdD", text[1]);
  return is_float_bits ? strtoull(&text[2], nullptr, 16) : strtoull(text.c_str(), nullptr, 0);
}

Declaration::Declaration(View text) {
  if (size_t equals = text.find('='); equals != View::npos) {
    values = split(text.substr(equals + 1), " \t\r\n,{}");
    text = text.substr(0, equals);
  }
  auto words = split(text, " \t\r\n.");
  u64 count = 1;
  bool is_pointer = false;  // then `.align` speaks of what it points to
  for (size_t n = 0; n + 1 < words.size(); ++n) {
    View word = words[n];
    if (word == "ptr") {
      is_pointer = true;
    } else if (word == "align" && !is_pointer) {
      alignment = literal(words[++n]);
    } else if (word == "v2" || word == "v4") {
      count *= word[1] - '0';
    } else if (auto type = type_named(word)) {
      element_bytes = type->bytes();
    } else if (!is_pointer && (word == "param" || word == "local" || word == "shared")) {
      space = word;
    }
  }
  auto name_and_lengths = split(words.back(), "[]");
  name = name_and_lengths[0];
  if (words.back().ends_with("[]")) count = values.size();
  for (size_t n = 1; n < name_and_lengths.size(); ++n) count *= literal(name_and_lengths[n]);
  size = count * element_bytes;
  alignment = std::max(alignment, element_bytes);
}

u32 Declaration::place(u32& used) const {
  u32 offset = (used + alignment - 1) / alignment * alignment;
  used = offset + size;
  return offset;
}

}  // namespace ptx
