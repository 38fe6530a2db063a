// Finds the tensors that are kept in bfloat16: those that only products in that type touch. A
// product rounds its data anyway, so only a residual loses anything by it.
#pragma once

#include <map>

#include "backends/cpu/lowering.h"

namespace lamina::cpu {

/// Each such value, with the residual whose memory it takes over, or `kNoValue`.
std::map<ValueId, ValueId> find_narrow_values(const Lowering& lowering,
                                              std::span<const Node* const> partition);

}  // namespace lamina::cpu
