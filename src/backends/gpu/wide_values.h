// Which values keep 32 bits in the precision f16.
#pragma once

#include "passes/passes.h"

namespace lamina::gpu {

/// Marks the nodes whose results must not be rounded to halves. It is the last pass. They are:
///
/// - What is made of a wide integer or of a number beyond 65504, as a transformer's mask is, up to
/// the
///   next weighted sum or normalisation; and the scores that a Softmax gets with any mask. As
///   infinities they would make NaN of a row that is all masked.
/// - The results of reductions, which are few and may be large, wherever they are only moved to.
/// - All that is only moved from there on to an output or to the host.
void mark_wide_values(Graph& graph, const PassContext& context);

bool is_marked_wide(const Node& node);

}  // namespace lamina::gpu
