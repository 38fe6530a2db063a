// NonMaxSuppression.
#pragma once

#include "backends/cpu/isa.h"
#include "ops/family.h"

namespace lamina::cpu {

OperatorPointer tuned_suppression(const Node& node, Isa isa);

}  // namespace lamina::cpu
