// Which values keep 32 bits in the precision f16.
#pragma once

#include "passes/passes.h"

namespace lamina::gpu {

/// Marks the nodes whose results are by their nature beyond a half's 65504: what is made of a wide
/// integer or of a number that large, as a transformer's mask is, up to the next weighted sum or
/// normalisation. As infinities they would make NaN of a row that is all masked. It is the last
/// pass.
void mark_wide_values(Graph& graph, const PassContext& context);

bool is_marked_wide(const Node& node);

}  // namespace lamina::gpu
