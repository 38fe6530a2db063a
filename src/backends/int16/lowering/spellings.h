// How operators are spelled in the normal form. Each function follows `Rewriter::start`, and gives
// false for a node that it cannot spell.
#pragma once

#include <unordered_map>

#include "backends/int16/lowering/normal_form.h"

namespace lamina::int16 {

/// Elementwise operators and BatchNormalization. Whatever depends on one tensor alone, through
/// however many nodes, becomes one activation.
class ElementwiseSpeller {
 public:
  ElementwiseSpeller(Rewriter& rewriter, bool fuse) : rewriter_(rewriter), fuse_(fuse) {}

  bool spell(const Node& node);

 private:
  /// A value as a function of an earlier one.
  struct Dependence {
    ValueId base = kNoValue;
    Curve curve;
    std::vector<int> origins;
  };
  using Operands = std::array<ValueId, 3>;

  bool spell_normalization(const Node& node);
  std::optional<Dependence> compose(Function function, const Operands& operands,
                                    bool looks_back) const;
  ValueId apply(Function function, const Operands& operands);
  ValueId apply_to_tensors(Function function, ValueId a, ValueId b);
  ValueId number(float value);

  Rewriter& rewriter_;
  bool fuse_;
  std::unordered_map<ValueId, Dependence> dependences_;
  int parts_ = 0;
};

/// The other forms of MatMul, Gemm, AveragePool, reductions, Pad and Cast.
bool spell_layer(const Node& node, Rewriter& rewriter);

/// RNN, GRU and LSTM, unrolled. Each gate is one affine layer over the input and the state.
bool spell_cell(const Node& node, Rewriter& rewriter);

/// Puts an activation after the max pooling that follows it, and before the reshaping that it
/// follows, so that it comes straight after a linear operation.
void move_activations(Graph& graph, const Facts& facts);

ValueId add_activation(Rewriter& rewriter, std::string_view role, ValueId input, Curve curve);

}  // namespace lamina::int16
