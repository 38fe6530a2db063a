// Deformable convolution, in one to three dimensions.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/geometry.h"
#include "ops/operator.h"

namespace lamina {

/// A convolution in which each tap of each output reads at its own offset, by linear interpolation
/// in the input extended by zeros. An offset that is not finite reads zero.
///
/// Inputs: data, weight [outputs, inputs / groups, kernel...], offsets [N, offset groups x taps x
/// spatial axes, output...] in cells and with the outermost axis first, bias (optional), mask
/// [N, offset groups x taps, output...] (optional).
class DeformConv final : public Operator {
 public:
  explicit DeformConv(const Node& node);

  Geometry geometry(const Arguments& inputs) const;

  /// How many equal parts of the input's channels have their own offsets and mask.
  int64_t offset_groups(const Arguments& inputs) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Window window;
  int64_t groups = 1;
  /// Some exporters never write it. It then follows from the shape of the offsets.
  std::optional<int64_t> declared_offset_groups;
};

}  // namespace lamina
