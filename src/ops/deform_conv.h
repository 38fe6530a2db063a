// Deformable convolution, in one to three dimensions, and its gradients.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/geometry.h"
#include "ops/operator.h"

namespace lamina {

/// The sizes of a deformable convolution, and so of its gradients.
struct DeformSizes {
  int64_t group_inputs() const { return inputs / groups; }
  int64_t group_outputs() const { return outputs / groups; }
  int64_t offset_group_inputs() const { return inputs / offset_groups; }

  Shape output_shape() const { return maps(outputs); }
  Shape offset_shape() const { return maps(offset_groups * geometry.taps() * axes); }
  Shape mask_shape() const { return maps(offset_groups * geometry.taps()); }
  Shape maps(int64_t channels) const { return geometry.output_shape(batch, channels, axes + 2); }

  Geometry geometry;
  /// Spatial ones.
  int64_t axes = 2;
  int64_t batch = 0;
  /// Channels.
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t groups = 1;
  /// How many equal parts of the input's channels have their own offsets and mask.
  int64_t offset_groups = 1;
};

/// What the three operators share. Each has the data as input 0, and as input 2 the offsets
/// [N, offset groups x taps x spatial axes, output...], in cells and with the outermost axis first.
/// The mask [N, offset groups x taps, output...] comes last, and is optional.
class DeformOperator : public Operator {
 public:
  DeformOperator(const Node& node, std::size_t mask);

  /// For inputs that `infer` has accepted.
  DeformSizes sizes(const Arguments& inputs) const;

  double flops(const Arguments& inputs, const Arguments& outputs) const final;

  std::size_t mask_input;
  Window window;
  int64_t groups = 1;
  /// Some exporters never write it. It then follows from the shape of the offsets.
  std::optional<int64_t> declared_offset_groups;

 protected:
  virtual Shape weight_shape(const Arguments& inputs) const { return inputs[1].shape; }

  /// Checks the data, the weight's shape, the offsets and the mask.
  DeformSizes checked_sizes(const Arguments& inputs) const;
};

/// A convolution in which each tap of each output reads at its own offset, by linear interpolation
/// in the input extended by zeros. An offset that is not finite reads zero.
///
/// Inputs: data, weight [outputs, inputs / groups, kernel...], offsets, bias (optional), mask.
class DeformConv final : public DeformOperator {
 public:
  explicit DeformConv(const Node& node) : DeformOperator(node, 4) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

/// Inputs: data, the output's gradient, offsets, mask. The attribute `kernel_shape` is required.
/// Outputs, each optional: the gradients of the weight and of the bias.
class DeformConvFilterGradient final : public DeformOperator {
 public:
  explicit DeformConvFilterGradient(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  Shape weight_shape(const Arguments& inputs) const override;
};

/// Inputs: data, weight, offsets, the output's gradient, mask. Outputs, each optional: the
/// gradients of the data, the offsets and the mask. At a whole position, an offset's is the
/// derivative from the right.
class DeformConvDataGradients final : public DeformOperator {
 public:
  explicit DeformConvDataGradients(const Node& node) : DeformOperator(node, 4) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

}  // namespace lamina
