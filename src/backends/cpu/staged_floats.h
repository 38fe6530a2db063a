// Staged products of float32 tensors, which either round both sides to bfloat16 or split them.
#pragma once

#include "backends/cpu/finisher.h"
#include "backends/cpu/staged_product.h"

namespace lamina::cpu {

class StagedFloats {
 public:
  StagedFloats(const Lowering& lowering, const StagedKernels& kernels, StagedProduct product,
               Finisher finisher, const Pixels& output);

  void operator()(const Frame& frame) const;

 private:
  decltype(StagedKernels::finish) finish_;
  StagedProduct product_;
  Finisher finisher_;
  std::optional<Pixels> narrow_residual_;
  Pixels output_;
  bool has_narrow_output_;
};

/// Names the step, with an ending that says how it multiplies.
void finish_staged(StepBuilder& step, const std::string& name, const StagedKernels& kernels,
                   Kernel run);

// These two say how a node of any kind will be lowered, unless it is part of a band.
bool is_staged_matmul(const Lowering& lowering, const Node& node);
std::optional<StagedShape> staged_conv_shape(const Lowering& lowering, const Node& node);

}  // namespace lamina::cpu
