// The layouts of an elementwise step, whose operands broadcast into its result.
#pragma once

#include "backends/cpu/lowering.h"

namespace lamina::cpu {

/// The order of the largest operand that is computed in the run, so that most need no copy.
Order natural_order(const Lowering& lowering, std::span<const ValueId> operands, Sizes shape);

/// An operand, at strides for the result's shape. If walking it in that order would use only one
/// element of each cache line, it is first transposed by a copy.
Placement read_stretched(Lowering& lowering, StepBuilder& step, ValueId id, Sizes shape,
                         Axes order);

}  // namespace lamina::cpu
