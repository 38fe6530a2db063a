// Comparisons, tests and logic, and Where, which chooses by their results.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

class Comparison final : public Operator {
 public:
  /// With a NaN, none of them holds.
  enum class Relation { less, less_or_equal, equal, greater_or_equal, greater };

  explicit Comparison(Relation wanted) : relation(wanted) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  Relation relation;
};

/// IsNaN and IsInf.
class Classify final : public Operator {
 public:
  explicit Classify(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  /// What it is true of: NaN, or one or both of the infinities.
  bool nan;
  bool positive;
  bool negative;
};

/// And, Or, Xor and Not on bool, and their bitwise forms on integers.
class Logic final : public Operator {
 public:
  enum class Gate { both, either, one_only, invert };

  Logic(const Node& node, Gate kind) : gate(kind), bitwise(node.type.starts_with("Bitwise")) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  Gate gate;
  bool bitwise;
};

class Where final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

}  // namespace lamina
