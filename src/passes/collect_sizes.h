// Shortens the chains of nodes with which exporters put a shape together.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Makes one node of each chain of Shape, Gather, Slice, Unsqueeze, Concat and the like. They are
/// no steps, but half of a transformer's nodes, and each new size would evaluate them all.
void collect_sizes(Graph& graph, const PassContext& context);

}  // namespace lamina
