// A scale and a shift for each channel: what BatchNormalization comes to at inference.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace lamina {

/// y = x scale[c] + shift[c]
struct ChannelAffine {
  std::vector<double> scale;
  std::vector<double> shift;
};

/// Nothing unless the node is a BatchNormalization with constant statistics for that many channels.
std::optional<ChannelAffine> batch_normalization_affine(const Graph& graph, const Node& node,
                                                        std::int64_t channels);

/// A float32 tensor of the values, rounded.
Tensor to_float_tensor(Shape shape, const std::vector<double>& values);

}  // namespace lamina
