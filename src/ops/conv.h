// Conv and ConvTranspose, in one to three dimensions.
#pragma once

#include "graph/graph.h"
#include "ops/geometry.h"
#include "ops/operator.h"
#include "ops/pad.h"

namespace lamina {

/// Inputs: data, weight, bias (optional). The weight is [outputs, inputs / groups, kernel...], or
/// [inputs, outputs / groups, kernel...] if transposed.
class Conv final : public Operator {
 public:
  explicit Conv(const Node& node);

  Geometry geometry(const Arguments& inputs) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Window window;
  int64_t groups = 1;
  bool transposed = false;
  /// What the padding holds. It is zeros in a file, and may differ once a Pad is absorbed.
  PadMode pad_mode = PadMode::constant;
};

}  // namespace lamina
