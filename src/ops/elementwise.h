// Elementwise operators that can become instructions of an epilogue.
#pragma once

#include <span>

#include "graph/epilogue.h"
#include "ops/operator.h"

namespace lamina {

/// Its inputs broadcast against each other into its one output.
class ElementwiseOperator : public Operator {
 public:
  /// Appends at least one instruction, the last of which computes the operator on real numbers, and
  /// gives that one. There is a source for each of the node's inputs; an absent one's is `none`.
  virtual Source express(Epilogue& code, std::span<const Source> inputs) const = 0;
};

}  // namespace lamina
