// A PTX module, cut into its functions and variables. Each is decoded when it is first needed.
#pragma once

#include <map>

#include "../memory.h"
#include "kernel.h"

namespace ptx {

class Module {
 public:
  struct Function {
    View head, body;
  };

  explicit Module(View ptx);

  bool is_empty() const { return functions.empty(); }
  // Null if there is none of that name.
  const Kernel* kernel(const std::string& name);
  // At address 0 if there is none.
  Allocation variable(const std::string& name);

  std::map<std::string, Function> functions;
  std::map<std::string, View> declarations;

 private:
  std::string text_;
  std::map<std::string, Kernel> kernels_;
  std::map<std::string, Allocation> variables_;
};

}  // namespace ptx
