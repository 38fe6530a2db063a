// Operators that rank the elements along an axis: ArgMax, ArgMin and TopK.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// ArgMax and ArgMin. A NaN wins both, as in NumPy.
class ArgBest final : public Operator {
 public:
  explicit ArgBest(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  /// Counted from the end if negative.
  int64_t axis;
  bool largest;
  bool keep_axis;
  bool last_of_equals;
};

/// Inputs: data, k. Outputs: values, indices. Always sorted, with the lower index first in a tie.
/// A NaN is the largest.
class TopK final : public Operator {
 public:
  explicit TopK(const Node& node);

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  /// Counted from the end if negative.
  int64_t axis;
  bool largest;
};

}  // namespace lamina
