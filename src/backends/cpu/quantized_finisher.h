// Takes a quantised product from its sums to its result: scales, bias, epilogue and quantisation.
#pragma once

#include "backends/cpu/finisher.h"
#include "backends/cpu/quantized.h"

namespace lamina::cpu {

class SumFinisher {
 public:
  SumFinisher(Lowering& lowering, StepBuilder& step, const Node& node);

  /// For sums that start at that row and column of the result. `spare` has room for as many floats.
  void operator()(const Frame& frame, const Sums& sums, int64_t row, int64_t column,
                  float* spare) const;

 private:
  const QuantizedKernels* kernels_;
  DType result_;
  Parameter x_scale_;
  Parameter w_scale_;
  Parameter y_scale_;
  Parameter y_zero_;
  Parameter bias_;
  Finisher finisher_;
  Pixels output_;
};

}  // namespace lamina::cpu
