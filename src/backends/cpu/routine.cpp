#include "backends/cpu/routine.h"

#include <algorithm>

#include "lamina/error.h"
#include "ops/functions.h"

namespace lamina::cpu {
namespace {

std::vector<Instruction> with_powers_as_products(const std::vector<Instruction>& code) {
  Epilogue result;
  std::vector<Source> renamed;
  for (auto [function, arguments] : code) {
    for (Source& source : arguments) {
      source = source.kind == Source::Kind::instruction ? renamed[source.index] : source;
    }
    const auto [a, b, c] = arguments;
    if (function == Function::power && b == Source::immediate(2)) {
      renamed.push_back(result.emit(Function::multiply, a, a));
    } else if (function == Function::power && b == Source::immediate(3)) {
      renamed.push_back(result.emit(Function::multiply, result.emit(Function::multiply, a, a), a));
    } else {
      renamed.push_back(result.emit(function, a, b, c));
    }
  }
  return result.code;
}

}  // namespace

Routine make_routine(const Epilogue& epilogue, int operand_count) {
  Routine routine{.operand_count = operand_count};
  if (epilogue.empty()) {
    return routine;
  }
  routine.code = with_powers_as_products(expand_activations(epilogue, &is_native).code);
  std::vector<size_t> last_reader(routine.code.size());
  for (size_t index = 0; index < routine.code.size(); ++index) {
    for (const Source& source : routine.code[index].arguments) {
      if (source.kind == Source::Kind::instruction) {
        last_reader[source.index] = index;
      }
    }
  }
  // An instruction may overwrite what it reads last, since each lane is read before it is written.
  std::vector<size_t> busy_until;
  for (size_t index = 0; index + 1 < routine.code.size(); ++index) {
    const auto free = std::ranges::find_if(busy_until, [&](size_t last) { return last <= index; });
    const size_t chosen = free - busy_until.begin();
    busy_until.resize(std::max(busy_until.size(), chosen + 1));
    busy_until[chosen] = last_reader[index];
    routine.registers.push_back(static_cast<int>(chosen));
  }
  routine.register_count = static_cast<int>(busy_until.size());
  if (routine.register_count > Routine::kMostRegisters || operand_count > Routine::kMostOperands) {
    throw Error("internal error: an epilogue is past the interpreter's limits");
  }
  return routine;
}

}  // namespace lamina::cpu
