// Rewrites for quantised models.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Once a session: joins a product with the DequantizeLinear nodes before it, so that its weight
/// stays in 8 bits.
void join_quantized(Graph& graph);

}  // namespace lamina
