// Rewrites, once a program, that let more of what follows a producer into its epilogue.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Has a node such as Shape read an `Outline` of a value that, but for it, could be fused away.
/// It comes before `express_elementwise`.
void outline_sizes(Graph& graph, const PassContext& context, const EpilogueLimits& limits);

/// Makes one `Load` of a Where and the comparison with a number that it chooses by, which is how
/// exporters spell LeakyRelu, ELU and Softplus with a threshold. It follows `express_elementwise`.
void express_choices(Graph& graph, const PassContext& context);

/// Moves a chain that reads nothing but a reshaped or transposed result into the epilogue of that
/// result. It follows `fuse_epilogues`.
void fuse_across_views(Graph& graph, const PassContext& context, const EpilogueLimits& limits);

}  // namespace lamina
