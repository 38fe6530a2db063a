// Tests one detected box against many.
#pragma once

#include <array>
#include <span>

#include "backends/cpu/isa.h"
#include "ops/suppression.h"

namespace lamina::cpu {

/// Unused places hold empty boxes, which intersect nothing.
struct alignas(64) BoxBlock {
  static constexpr int kBoxes = 16;

  std::array<float, kBoxes> top{}, left{}, bottom{}, right{}, area{};
};

/// Whether the box's intersection over union with any of the others exceeds the limit. It rounds as
/// the reference does.
using OverlapTest = bool (*)(const DetectedBox& box, std::span<const BoxBlock> others, float limit);

OverlapTest overlap_test_for(Isa isa);

}  // namespace lamina::cpu
