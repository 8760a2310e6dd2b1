#include "linker.h"

#include <set>
#include <unordered_map>

#include "instructions.h"

namespace ptx {
namespace {

struct Callee {
  u32 start = 0;
  u32 return_register = 0;
  std::vector<Slot> results, arguments;
  std::unordered_map<std::string, Operand> names;  // of those slots
};

// What the functions of one kernel share.
struct Program {
  Module& module;
  Kernel kernel;
  std::map<std::string, Callee> callees;
  std::vector<std::string> order;                    // in which they were first called
  std::vector<std::pair<u32, const Callee*>> calls;  // by the place of the instruction
  std::map<std::string, u64> shared_variables;

  Callee& callee(const std::string& name) {
    if (callees.contains(name)) return callees[name];
    if (!module.functions.contains(name)) throw NotImplemented();
    bool is_entry = callees.empty();
    Callee& found = callees[name] = {.return_register = kernel.registers++};
    order.push_back(name);

    u32 parameter_bytes = 0;
    View head = module.functions[name].head;
    for (size_t open = 0; (open = head.find('(', open)) != View::npos; ++open) {
      for (View text : split(head.substr(open + 1, head.find(')', open) - open - 1), ",")) {
        if (trim(text).empty()) continue;
        Declaration parameter(text);
        u64 address =
            is_entry ? kParameterWindow + parameter.place(parameter_bytes) : place_local(parameter);
        (open == 0 ? found.results : found.arguments).push_back({address, parameter.size});
        found.names[parameter.name] = {.offset = address};
      }
    }
    return found;
  }

  u64 place_local(const Declaration& variable) {
    return kLocalWindow + variable.place(kernel.local_bytes);
  }

  u64 place_shared(const Declaration& variable) {
    return variable.size ? kSharedWindow + variable.place(kernel.shared_bytes) : kDynamicShared;
  }

  u64 address_of_module_variable(const std::string& name) {
    if (!module.declarations.contains(name)) throw NotImplemented();
    Declaration variable(module.declarations[name]);
    if (variable.space != "shared") return module.variable(name).start;
    if (!shared_variables.contains(name)) shared_variables[name] = place_shared(variable);
    return shared_variables[name];
  }
};

// Appends one function's instructions to the kernel.
class Translator {
 public:
  Translator(Program& program, Callee& self, bool is_entry)
      : program_(program),
        code_(program.kernel.code),
        self_(self),
        is_entry_(is_entry),
        names_(self.names) {
    names_["WARP_SZ"] = {.offset = 32};
    for (u32 n = 0; n < std::size(kSpecialRegisters); ++n)
      names_[std::string(kSpecialRegisters[n])] = {n};
  }

  void translate(View body) {
    self_.start = code_.size();
    for (View statement : split(body, ";")) {
      statement = trim(after_labels(statement));
      if (statement.starts_with('.')) {
        declare(statement);
      } else if (!statement.empty()) {
        add(statement);
      }
    }
    add("ret");
    for (auto& [place, label] : jumps_) code_[place].destinations.push_back(labels_.at(label));
  }

 private:
  // Braces only open scopes, in which a name that is declared again gets a new register.
  View after_labels(View statement) {
    for (;;) {
      statement.remove_prefix(std::min(statement.find_first_not_of(" \t\r\n{}"), statement.size()));
      size_t end = statement.find_first_of(": \t\n.");
      if (end == View::npos || statement[end] != ':') return statement;
      last_label_ = statement.substr(0, end);
      labels_[last_label_] = code_.size();
      statement.remove_prefix(end + 1);
    }
  }

  void declare(View statement) {
    if (statement.starts_with(".reg")) {
      for (View word : split(statement, kGaps)) {
        if (size_t count = word.find('<'); count != View::npos) {
          register_families_.emplace(word.substr(0, count));
        } else if (word[0] != '.') {
          names_[std::string(word)] = {program_.kernel.registers++};
        }
      }
    } else if (statement.starts_with(".branchtargets")) {
      branch_tables_[last_label_] = split(statement.substr(statement.find_first_of(kGaps)), kGaps);
    } else if (Declaration variable(statement); !variable.space.empty()) {
      bool is_shared = variable.space == "shared";
      names_[variable.name] = {.offset = is_shared ? program_.place_shared(variable)
                                                   : program_.place_local(variable)};
    }
  }

  // A constant, a register or a variable, perhaps with `+offset` or a leading `!`.
  Operand operand(View text) {
    bool is_negated = text[0] == '!';
    auto terms = split(text.substr(is_negated), "+ \t");
    Operand result = isdigit(terms[0][0]) || terms[0][0] == '-'
                         ? Operand{.offset = literal(terms[0])}
                         : named(std::string(terms[0]));
    result.is_negated = is_negated;
    if (terms.size() > 1) result.offset += literal(terms[1]);
    return result;
  }

  Operand named(const std::string& name) {
    if (auto known = names_.find(name); known != names_.end()) return known->second;
    if (register_families_.contains(name.substr(0, name.find_last_not_of("0123456789") + 1))) {
      return names_[name] = {program_.kernel.registers++};
    }
    u64 address = program_.address_of_module_variable(name);
    return names_[name] = {.offset = address};
  }

  void add(View statement) {
    Instruction instruction{.text = statement};
    try {
      if (statement[0] == '@') {
        View guard = split(statement, kGaps)[0];
        instruction.guard = operand(guard.substr(1));
        statement = trim(statement.substr(guard.size()));
      }
      View opcode = split(statement, " \t\r\n(")[0];
      decode(opcode == "ret" && is_entry_ ? "exit" : opcode, instruction);
      program_.kernel.threads_meet |= makes_threads_meet(opcode);
      add_with_operands(instruction, split(opcode, ".")[0], trim(statement.substr(opcode.size())));
    } catch (const NotImplemented&) {
      // It fails only if a thread gets here. Libraries' kernels are full of paths that none takes.
      instruction.handler = fail_as_not_implemented;
      code_.push_back(instruction);
    }
  }

  void add_with_operands(Instruction instruction, View name, View text) {
    std::vector<View> parts;
    for (View part : split(text, ",{}[]|()")) {
      if (!trim(part).empty()) parts.push_back(trim(part));
    }
    if (name == "call") return add_call(instruction, parts, text.starts_with('('));
    if (name == "bra") {
      jumps_.emplace_back(code_.size(), parts[0]);
    } else if (name == "brx") {
      instruction.operands[0] = operand(parts[0]);
      for (View label : branch_tables_.at(parts[1])) jumps_.emplace_back(code_.size(), label);
    } else if (name == "ret") {
      instruction.operands[0] = {self_.return_register};
    } else {
      if (name == "red") parts.insert(parts.begin(), "_");  // an `atom` with no result
      if (parts.size() > instruction.operands.size()) throw NotImplemented();
      for (View part : parts) instruction.operands[instruction.count++] = operand(part);
      if (text.starts_with('{'))
        instruction.results = split(text.substr(0, text.find('}')), ",").size();
      if (text.find('|') != View::npos) instruction.results = 2;
    }
    code_.push_back(instruction);
  }

  // `parts` holds the result if there is one, the function, and the arguments.
  void add_call(Instruction call, const std::vector<View>& parts, bool has_result) {
    const Callee& callee = program_.callee(std::string(parts[has_result]));
    auto add_copy = [&](u64 target, u64 source, u64 size) {
      code_.push_back(
          {copy_local, call.guard, {{{.offset = target}, {.offset = source}, {.offset = size}}}});
    };
    for (size_t n = 0; n < callee.arguments.size(); ++n) {
      add_copy(callee.arguments[n].address, operand(parts[has_result + 1 + n]).offset,
               callee.arguments[n].size);
    }
    call.operands[0] = {callee.return_register};
    program_.calls.emplace_back(code_.size(), &callee);
    code_.push_back(call);
    if (has_result)
      add_copy(operand(parts[0]).offset, callee.results[0].address, callee.results[0].size);
  }

  Program& program_;
  std::vector<Instruction>& code_;
  Callee& self_;
  const bool is_entry_;
  std::unordered_map<std::string, Operand> names_;
  std::set<std::string> register_families_;  // such as %r, for %r<9>
  std::map<View, u32> labels_;
  View last_label_;
  std::map<View, std::vector<View>> branch_tables_;
  std::vector<std::pair<u32, View>> jumps_;
};

}  // namespace

Kernel link(Module& module, const std::string& name) {
  Program program{module, {name}};
  program.kernel.parameters = program.callee(name).arguments;
  for (size_t n = 0; n < program.order.size(); ++n) {  // which grows meanwhile
    std::string function = program.order[n];
    Translator(program, program.callees[function], n == 0)
        .translate(module.functions[function].body);
  }
  for (auto& [place, callee] : program.calls)
    program.kernel.code[place].destinations = {callee->start};
  return std::move(program.kernel);
}

}  // namespace ptx
