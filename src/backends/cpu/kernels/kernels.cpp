#include "backends/cpu/kernels/targets.h"

#include <hwy/targets.h>

namespace lamina::cpu {

bool has_kernels(Isa isa) {
  constexpr std::array<int64_t, 3> kTargets = {HWY_SSSE3 | HWY_NEON, HWY_AVX2, HWY_AVX3};
  static const int64_t usable = (hwy::SupportedTargets() | HWY_NEON) & HWY_TARGETS;
  return (usable & kTargets[static_cast<int>(isa)]) != 0;
}

Kernels make_kernels(Isa isa) {
  Kernels kernels{isa};
  add_product_kernels(isa, kernels);
  add_winograd_kernels(isa, kernels);
  add_window_kernels(isa, kernels);
  add_interpreter(isa, kernels);
  add_fold_kernels(isa, kernels);
  add_movement_kernels(isa, kernels);
  return kernels;
}

}  // namespace lamina::cpu
