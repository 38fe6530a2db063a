// Rewrites, once a program, of what exporters spell out for a transformer.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Leaves an Identity, a Dropout, or a cast to the type that its input has, to the node before it.
/// Some exporters put one between any two nodes, where it would keep them from fusing.
void skip_identities(Graph& graph, const PassContext& context);

/// Makes a `FusedAttention` of MatMul, scales, masks, Softmax and MatMul.
void fuse_attention(Graph& graph, const PassContext& context);

/// Makes a LayerNormalization or an RMSNormalization of the nodes that compute one.
void fuse_normalizations(Graph& graph, const PassContext& context);

}  // namespace lamina
