// Products of float32 tensors that round both sides to bfloat16, and sum in float32.
#pragma once

#include "backends/cpu/finisher.h"
#include "backends/cpu/staged_product.h"

namespace lamina::cpu {

struct Bfloat16Product {
  void operator()(const Frame& frame) const;

  const StagedKernels* kernels;
  StagedProduct product;
  Finisher finisher;
  Pixels output;
};

}  // namespace lamina::cpu
