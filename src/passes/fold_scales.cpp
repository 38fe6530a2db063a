#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "ops/conv.h"
#include "ops/deform_conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/registry.h"
#include "passes/channel_affine.h"
#include "passes/passes.h"

namespace lamina {
namespace {

/// A node whose result has its channels on axis 1, with a constant weight and bias.
struct Layer {
  Tensor weight;
  int64_t rank = 0;
  int64_t channels = 0;
  /// The weight as [groups, repeats, channels / groups, run].
  int64_t groups = 1;
  int64_t repeats = 1;
  std::size_t bias_input = 2;
};

std::optional<Layer> as_layer(const Graph& graph, const Node& node) {
  Layer layer{graph.constant(node.input(1))};
  const Shape& shape = layer.weight.shape();
  layer.rank = std::ssize(shape);
  if (layer.weight.dtype() != DType::float32 || layer.weight.size() == 0) {
    return std::nullopt;
  }
  const auto* conv = operator_as<Conv>(node);
  const auto* gemm = operator_as<Gemm>(node);
  if (conv != nullptr && layer.rank >= 3 && shape[0] % conv->groups == 0) {
    layer.groups = conv->groups;
    layer.channels = conv->transposed ? shape[1] * conv->groups : shape[0];
    layer.repeats = conv->transposed ? shape[0] / conv->groups : 1;
  } else if (operator_as<DeformConv>(node) != nullptr && layer.rank >= 3) {
    layer.channels = shape[0];
    layer.bias_input = 3;
  } else if (gemm != nullptr && layer.rank == 2 && gemm->beta == 1) {
    layer.channels = shape[gemm->transpose_b ? 0 : 1];
    layer.repeats = gemm->transpose_b ? 1 : shape[0];
  } else {
    return std::nullopt;
  }
  const Tensor bias = graph.constant(node.input(layer.bias_input));
  if (node.input(layer.bias_input) != kNoValue &&
      (bias.dtype() != DType::float32 || bias.shape() != Shape{layer.channels})) {
    return std::nullopt;
  }
  return layer;
}

/// The constant's value for each channel, if it varies along no other axis of the result.
std::optional<std::vector<double>> per_channel(const Tensor& constant, const Layer& layer) {
  Shape channel_shape(layer.rank, 1);
  channel_shape[1] = layer.channels;
  if (constant.dtype() != DType::float32 || !broadcasts_into(constant.shape(), channel_shape)) {
    return std::nullopt;
  }
  std::vector<double> values = to_doubles(constant);
  values.resize(layer.channels, double{values[0]});
  return values;
}

std::optional<ChannelAffine> arithmetic_affine(const Graph& graph, const Node& node, ValueId result,
                                               const Layer& layer) {
  const auto* op = operator_as<ElementwiseOperator>(node);
  if (op == nullptr || node.inputs.size() != 2) {
    return std::nullopt;
  }
  const bool result_first = node.inputs[0] == result;
  const auto values = per_channel(graph.constant(node.inputs[result_first ? 1 : 0]), layer);
  if (!values) {
    return std::nullopt;
  }
  Epilogue code;
  op->express(code, std::array{Source::operand(0), Source::operand(1)});
  const Function function = code.code.back().function;
  if (code.code.size() != 1) {
    return std::nullopt;
  }
  ChannelAffine affine;
  for (const double value : *values) {
    if (function == Function::add) {
      affine.scale.push_back(1);
      affine.shift.push_back(value);
    } else if (function == Function::subtract) {
      affine.scale.push_back(result_first ? 1 : -1);
      affine.shift.push_back(result_first ? -value : value);
    } else if (function == Function::multiply || (function == Function::divide && result_first)) {
      affine.scale.push_back(function == Function::multiply ? value : 1 / value);
      affine.shift.push_back(0);
    } else {
      return std::nullopt;
    }
  }
  return affine;
}

/// An infinite scale would turn a sum of products into NaN, where the file gives an infinity.
bool is_moderate(const ChannelAffine& affine) {
  const auto moderate = [](double value) { return std::abs(value) < 1e18; };
  return std::ranges::all_of(affine.scale, moderate) && std::ranges::all_of(affine.shift, moderate);
}

Tensor scale_weight(const Layer& layer, const std::vector<double>& scale) {
  Tensor scaled(DType::float32, layer.weight.shape());
  const float* from = layer.weight.data<float>();
  float* to = scaled.data<float>();
  const int64_t group_channels = layer.channels / layer.groups;
  const int64_t run = layer.weight.size() / (layer.repeats * layer.channels);
  for (int64_t row = 0; row < layer.repeats * layer.channels; ++row) {
    const int64_t group = row / (layer.repeats * group_channels);
    const double factor = scale[group * group_channels + row % group_channels];
    for (int64_t index = row * run; index < (row + 1) * run; ++index) {
      to[index] = static_cast<float>(from[index] * factor);
    }
  }
  return scaled;
}

void fold_readers(Graph& graph, const Uses& uses, Node& node, const Layer& layer) {
  const Tensor bias = graph.constant(node.input(layer.bias_input));
  ChannelAffine total{std::vector<double>(layer.channels, 1),
                      bias ? to_doubles(bias) : std::vector<double>(layer.channels, 0)};
  const ValueId original = node.outputs[0];
  while (uses.sole_reader(node.outputs[0]) != Uses::kNone) {
    Node& reader = graph.nodes[uses.sole_reader(node.outputs[0])];
    auto affine = batch_normalization_affine(graph, reader, layer.channels);
    if (!affine) {
      affine = arithmetic_affine(graph, reader, node.outputs[0], layer);
    }
    if (!affine || !is_moderate(*affine)) {
      break;
    }
    for (int64_t channel = 0; channel < layer.channels; ++channel) {
      total.scale[channel] *= affine->scale[channel];
      total.shift[channel] = total.shift[channel] * affine->scale[channel] + affine->shift[channel];
    }
    node.outputs[0] = reader.outputs[0];
    absorb(node, reader);
  }
  if (node.outputs[0] == original) {
    return;
  }
  if (std::ranges::any_of(total.scale, [](double scale) { return scale != 1; })) {
    node.inputs[1] = graph.add_value(graph.name(node.inputs[1]), scale_weight(layer, total.scale));
  }
  node.inputs.resize(std::max(node.inputs.size(), layer.bias_input + 1), kNoValue);
  node.inputs[layer.bias_input] =
      graph.add_value(node.name + ".bias", to_float_tensor({layer.channels}, total.shift));
}

}  // namespace

void fold_scales(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (const std::optional<Layer> layer = as_layer(graph, node)) {
      fold_readers(graph, uses, node, *layer);
    }
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
