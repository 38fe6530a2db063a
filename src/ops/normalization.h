// Normalisations, and Softmax.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// At inference. Inputs: data, then scale, bias, mean and variance, one of each for a channel.
class BatchNormalization final : public Operator {
 public:
  explicit BatchNormalization(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  float epsilon = 0;
};

/// Inputs: data, then scale and bias, one of each for a channel. Outputs: the result, and in the
/// domain ai.lamina the mean and 1 / sqrt(variance + epsilon), each float32 [N, C] and optional.
class InstanceNormalization final : public Operator {
 public:
  explicit InstanceNormalization(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  float epsilon = 0;
};

/// Over groups of channels. Inputs: data, then scale and bias, one of each for a channel.
class GroupNormalization final : public Operator {
 public:
  explicit GroupNormalization(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  int64_t groups = 1;
  float epsilon = 0;
};

/// Over all axes from `axis` on. Inputs: data, then scale and bias (optional), which broadcast
/// into it. Outputs: the result, then the mean and the inverse deviation (both optional).
class LayerNormalization final : public Operator {
 public:
  explicit LayerNormalization(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// Counted from the end if negative.
  int64_t axis = -1;
  float epsilon = 0;
};

/// Divides by the root of the mean square over all axes from `axis` on. Inputs: data, and a scale
/// that broadcasts into it and gives the result its type.
class RmsNormalization final : public Operator {
 public:
  explicit RmsNormalization(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// Counted from the end if negative.
  int64_t axis = -1;
  float epsilon = 0;
};

/// Softmax and LogSoftmax.
class Softmax final : public Operator {
 public:
  explicit Softmax(const Node& node);

  /// For each axis of the input, whether the sum runs over it.
  std::vector<bool> summed_axes(const Arguments& inputs) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  int64_t axis = -1;
  /// Before opset 13, the sum runs over `axis` and all that follow it.
  bool to_last_axis = false;
  bool logarithm = false;
};

}  // namespace lamina
