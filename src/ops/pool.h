// MaxPool and AveragePool, in one to three dimensions. Global pooling is a `Reduce`.
#pragma once

#include "graph/graph.h"
#include "ops/geometry.h"
#include "ops/operator.h"

namespace lamina {

/// Padding is never a value for the maximum, and a NaN in a window gives NaN. A window that holds
/// only padding gives minus infinity (the type's lowest integer), or an average of zero.
class Pool final : public Operator {
 public:
  enum class Kind { maximum, average };

  explicit Pool(const Node& node);

  Geometry geometry(const Arguments& inputs) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Kind kind = Kind::maximum;
  Window window;
  /// Whether the divisor counts padding. It never counts what ceil_mode adds beyond the padding.
  bool count_include_pad = false;
  /// The order in which MaxPool's second output, the indices, counts.
  bool column_major = false;
};

/// Undoes MaxPool. Inputs: data, indices, the output's shape (optional), which the indices address.
/// Of values with the same index, the last is kept.
class MaxUnpool final : public Operator {
 public:
  explicit MaxUnpool(const Node& node);

  /// Throws `InvalidInput` unless the index lies in an output of that size.
  static void check_index(int64_t index, int64_t size);

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  Window window_;
};

}  // namespace lamina
