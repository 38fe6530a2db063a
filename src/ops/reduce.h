// Reductions, global pooling among them.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Inputs: data, axes (optional). A NaN gives NaN, also in a maximum or minimum.
class Reduce final : public Operator {
 public:
  enum class Kind {
    sum,
    mean,
    maximum,
    minimum,
    product,
    l1,
    l2,
    sum_square,
    log_sum,
    log_sum_exp
  };

  explicit Reduce(const Node& node);

  /// For each axis of the data, whether it is reduced.
  std::vector<bool> reduced_axes(const Arguments& inputs) const;

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Kind kind = Kind::sum;
  bool keep_axes = true;
  bool empty_means_none = false;
  /// Global pooling: over every axis after the channels.
  bool spatial = false;
};

}  // namespace lamina
