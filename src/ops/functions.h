// The table of elementwise functions: the meaning of every instruction of an epilogue.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "graph/epilogue.h"

namespace lamina {

struct FunctionRow {
  Function function;
  std::string_view name;
  int arity;
  /// The definition, which the reference uses.
  double (*formula)(double a, double b, double c);
  /// Appends the same in primitives, and gives the last instruction. Null for a primitive.
  Source (*expand)(Epilogue& code, Source a, Source b, Source c);
};

const FunctionRow& row_of(Function function);

/// The same program with every named activation that a backend lacks expanded into primitives.
Epilogue expand_activations(const Epilogue& epilogue, FunctionRef<bool(Function)> is_native);

}  // namespace lamina
