#include "module.h"

#include <algorithm>

#include "linker.h"

namespace ptx {
namespace {

// Leaves out comments, and the directives that do not end in a semicolon.
std::string statements_only(View ptx) {
  constexpr View kDirectives[] = {".version", ".target", ".address_size", ".file",
                                  ".loc\t",   ".loc ",   ".pragma"};
  std::string text;
  for (View line : split(ptx, "\n")) {
    line = trim(line.substr(0, line.find("//")));
    if (std::ranges::none_of(kDirectives, [&](View word) { return line.starts_with(word); })) {
      text.append(line).push_back('\n');
    }
  }
  for (size_t start; (start = text.find("/*")) != View::npos;) {
    text.erase(start, text.find("*/", start) + 2 - start);
  }
  return text;
}

size_t closing_brace(View text, size_t position) {
  for (int depth = 1; depth; depth += text.at(position) == '{' ? 1 : -1) {
    position = text.find_first_of("{}", position + 1);
  }
  return position;
}

// What follows `.entry` or `.func`, or nothing if this is no function.
View function_head(View statement) {
  for (View word : {".entry", ".func"}) {
    if (size_t at = statement.find(word); at != View::npos)
      return trim(statement.substr(at + word.size()));
  }
  return "";
}

}  // namespace

Module::Module(View ptx) : text_(statements_only(ptx)) {
  View text = text_;
  for (size_t start = 0, end; (end = text.find_first_of(";{=", start)) != View::npos;
       start = end + 1) {
    if (text[end] == '=') end = text.find(';', end);
    View statement = trim(text.substr(start, end - start)), head = function_head(statement);
    if (text[end] == ';') {
      if (head.empty() && !statement.empty()) declarations[Declaration(statement).name] = statement;
      continue;
    }
    size_t body = end + 1;
    end = closing_brace(text, end);
    if (head.empty()) continue;
    View after_result = head[0] == '(' ? head.substr(head.find(')') + 1) : head;
    functions[std::string(split(after_result, " \t\n(")[0])] = {head,
                                                                text.substr(body, end - body)};
  }
}

const Kernel* Module::kernel(const std::string& name) {
  if (!functions.contains(name)) return nullptr;
  if (!kernels_.contains(name)) kernels_[name] = link(*this, name);
  return &kernels_[name];
}

Allocation Module::variable(const std::string& name) {
  if (!declarations.contains(name)) return {};
  if (!variables_.contains(name)) {
    Declaration declaration(declarations[name]);
    variables_[name] = allocate_for_every_device(declaration.size);
    char* next = bytes_at(variables_[name].start);
    for (View value : declaration.values) {
      u64 bits = value.starts_with("generic(") ? variable(std::string(split(value, "()")[1])).start
                                               : literal(value);
      next = std::copy_n((char*)&bits, declaration.element_bytes, next);
    }
  }
  return variables_[name];
}

}  // namespace ptx
