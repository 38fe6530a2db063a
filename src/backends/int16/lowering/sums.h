// The sum of two tensors: one of 32 bits as b, and the other weighted by the ratio of their scales.
#pragma once

#include "backends/int16/lowering/forms.h"

namespace lamina::int16 {

/// For an Add or Sub of two values that are not constant. Where the ratio does not fit a weight, or
/// rounds badly, it changes the scale of an operand.
void lower_sum(const Node& node, Forms& forms, const Rewriter& rewriter, const Uses& uses);

}  // namespace lamina::int16
