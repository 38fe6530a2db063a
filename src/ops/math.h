// Elementwise mathematics that an epilogue has no instructions for.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Its inputs are numbers of one type, which broadcast into its one output.
class Pointwise : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const final;
};

/// The remainder has the sign of the divisor, or if it `truncates` that of the dividend.
class Mod final : public Pointwise {
 public:
  explicit Mod(const Node& node);

  void run(const Arguments& inputs, const Arguments& outputs) const override;

  bool truncates;
};

}  // namespace lamina
