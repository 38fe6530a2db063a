// How a file of operators tells the registry what it has.
#pragma once

#include <limits>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

using OperatorPointer = std::shared_ptr<const Operator>;

constexpr std::size_t kAnyNumber = std::numeric_limits<std::size_t>::max();

struct OperatorRow {
  std::string_view type;
  /// These come first, and none of them may be left out.
  std::size_t least_inputs;
  std::size_t most_inputs;
  std::size_t most_outputs;
  OperatorPointer (*make)(const Node& node);
};

using Family = std::vector<OperatorRow>;

/// Takes ownership. It is not a template, so that all operators share one kind of control block.
OperatorPointer share(std::unique_ptr<const Operator> op);

template <class T, class... Parameters>
OperatorPointer make(const Parameters&... parameters) {
  return share(std::make_unique<T>(parameters...));
}

/// The factory of a `T` that is made from the constants, after the node if it takes one.
template <class T, auto... kConstants>
OperatorPointer factory(const Node& node) {
  if constexpr (std::is_constructible_v<T, const Node&, decltype(kConstants)...>) {
    return make<T>(node, kConstants...);
  } else {
    return make<T>(kConstants...);
  }
}

Family attention_operators();
Family bit_operators();
Family cast_operators();
Family control_operators();
Family conv_operators();
Family deform_conv_operators();
Family einsum_operators();
Family elementwise_operators();
Family filter_bank_operators();
Family filtering_operators();
Family gather_operators();
Family generator_operators();
Family grid_sample_operators();
Family image_operators();
Family linear_algebra_operators();
Family logic_operators();
Family loss_operators();
Family math_operators();
Family matmul_operators();
Family normalization_operators();
Family packed_block_operators();
Family pad_operators();
Family patch_operators();
Family pool_operators();
Family quantized_operators();
Family random_operators();
Family ranking_operators();
Family rearrange_operators();
Family recurrent_operators();
Family reduce_operators();
Family region_operators();
Family reshape_operators();
Family resize_operators();
Family sequence_operators();
Family softmax_operators();
Family spectrum_operators();
Family state_space_operators();
Family suppression_operators();
Family triangular_operators();
Family view_operators();

}  // namespace lamina
