#include "passes/channel_affine.h"

#include <array>
#include <cmath>

#include "base/elements.h"
#include "ops/normalization.h"
#include "ops/registry.h"

namespace lamina {

std::optional<ChannelAffine> batch_normalization_affine(const Graph& graph, const Node& node,
                                                        std::int64_t channels) {
  const auto* op = operator_as<BatchNormalization>(node);
  if (op == nullptr || node.outputs.size() != 1) {
    return std::nullopt;
  }
  std::array<std::vector<double>, 4> parameters;
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Tensor tensor = graph.constant(node.input(index + 1));
    if (!is_floating(tensor.dtype()) || tensor.shape() != Shape{channels}) {
      return std::nullopt;
    }
    parameters[index] = to_doubles(tensor);
  }
  auto& [scale, shift, mean, variance] = parameters;
  for (int64_t channel = 0; channel < channels; ++channel) {
    scale[channel] /= std::sqrt(variance[channel] + op->epsilon);
    shift[channel] -= mean[channel] * scale[channel];
  }
  return ChannelAffine{std::move(scale), std::move(shift)};
}

Tensor to_float_tensor(Shape shape, const std::vector<double>& values) {
  Tensor tensor(DType::float32, std::move(shape));
  store(values, tensor);
  return tensor;
}

}  // namespace lamina
