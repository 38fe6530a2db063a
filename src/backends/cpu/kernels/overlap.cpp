#include "backends/cpu/kernels/overlap.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/overlap.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

bool overlaps_any(const DetectedBox& box, std::span<const BoxBlock> others, float limit) {
  for (const BoxBlock& block : others) {
    auto hits = hn::FirstN(kTag, 0);
    for (int64_t i = 0; i < BoxBlock::kBoxes; i += kLanes) {
      const auto load = [i](const auto& row) LAMINA_LAMBDA { return hn::Load(kTag, &row[i]); };
      const Vector height =
          hn::Min(load(block.bottom), splat(box.bottom)) - hn::Max(load(block.top), splat(box.top));
      const Vector width =
          hn::Min(load(block.right), splat(box.right)) - hn::Max(load(block.left), splat(box.left));
      const Vector shared = hn::IfThenElseZero(hn::Min(height, width) > zero(), height * width);
      hits = hn::Or(hits, shared / (splat(box.area) + load(block.area) - shared) > splat(limit));
    }
    if (!hn::AllFalse(kTag, hits)) {
      return true;
    }
  }
  return false;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::OverlapTest lamina::cpu::overlap_test_for(Isa isa) {
  return LAMINA_FOR_ISA(isa, overlaps_any);
}
#endif
