// Rewrites, once a program, of what exporters spell out for a transformer.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Lets the readers of a Cast to the type that its input has read that input. Models that may run
/// in half precision have many, which would keep their neighbours from fusing.
void skip_idle_casts(Graph& graph, const PassContext& context);

/// Makes a `FusedAttention` of MatMul, scales, masks, Softmax and MatMul.
void fuse_attention(Graph& graph, const PassContext& context);

/// Makes a LayerNormalization or an RMSNormalization of the nodes that compute one.
void fuse_normalizations(Graph& graph, const PassContext& context);

}  // namespace lamina
