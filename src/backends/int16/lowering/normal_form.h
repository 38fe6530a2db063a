// The few kinds of node that have an integer form, still in floats: the graph that calibration
// watches, and that lowering reads.
#pragma once

#include "backends/int16/curve.h"
#include "backends/int16/lowering/rewriter.h"

namespace lamina::int16 {

class Activation final : public Operator {
 public:
  explicit Activation(Curve function) : curve(std::move(function)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  Curve curve;
};

enum class Role {
  /// It has no integer form.
  real,
  view,
  concat,
  /// A Concat that only an affine layer reads, so that its parts keep their own scales.
  operands,
  /// MatMul or Gemm, by a constant matrix, with at most a constant row to add.
  affine,
  convolution,
  max_pool,
  /// One that divides every window by its full size.
  average_pool,
  /// Add, Sub or Mul, where one of the two may be a constant.
  arithmetic,
  activation,
  raw_port,
};

/// Marks a Concat as `Role::operands`.
constexpr const char* kOperandsAttribute = "int16_operands";

Role role_of(const Node& node, const Rewriter& rewriter);

/// Folds all that follows from the sizes in `facts`, and spells what it can in nodes that have a
/// role. With `fuse`, it also joins activations, and moves them to where a layer can take them.
void normalize(Graph& graph, const Facts& facts, bool fuse);

Facts input_facts(const Graph& graph, const Facts& facts);

/// Whether it is a float32 constant without NaN or infinity.
bool is_finite_constant(const Tensor& tensor);

}  // namespace lamina::int16
