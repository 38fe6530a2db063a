// The shape rule and kernel of elementwise operators, which follow from what each one expresses.
#pragma once

#include "ops/elementwise.h"

namespace lamina {

class Arithmetic : public ElementwiseOperator {
 public:
  /// On integers the instructions are exact and wrap, and only those that make sense there exist.
  enum class Takes { floats, numbers };

  explicit Arithmetic(Takes takes) : takes_(takes) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const final;

 protected:
  /// Computes in double precision, whatever the types.
  void run_on_reals(const Arguments& inputs, const Arguments& outputs) const;

 private:
  /// What it expresses, with input i as operand i.
  Epilogue program(const Arguments& inputs) const;

  Takes takes_;
};

}  // namespace lamina
