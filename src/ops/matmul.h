// Matrix products.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// NumPy's matmul: leading axes broadcast, and a vector counts as a matrix.
class MatMul final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;
};

/// alpha A B + beta C, where C is optional and broadcasts into the result.
class Gemm final : public Operator {
 public:
  explicit Gemm(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  float alpha = 1;
  float beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

}  // namespace lamina
