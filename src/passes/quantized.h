// Rewrites for quantised models.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// Once a session: joins a product with the DequantizeLinear nodes before it, so that its weight
/// stays in 8 bits.
void join_quantized(Graph& graph);

// Once a program.

/// The same for weights that are not constant. Also joins a MatMulInteger or ConvInteger with the
/// Cast and the scales after it.
void join_quantized_products(Graph& graph, const PassContext& context);

/// Lets a node that only moves or picks elements work on the integers, where the same scale and
/// zero point dequantise its inputs and quantise its result.
void keep_quantized(Graph& graph, const PassContext& context);

/// After `fuse_epilogues`: moves a QuantizeLinear into the product before it, or makes a
/// `QuantizedChain` of the `Load` before it.
void fuse_quantization(Graph& graph, const PassContext& context);

/// Notes that the node `reader` no longer reads what the node `source` writes.
struct Bypass {
  int reader;
  int source;
};

/// Erases the absorbed nodes, and the sources that nothing reads any more. Each of those counts as
/// computed by one of its former readers. A source comes before those that it reads.
void erase_bypassed_nodes(Graph& graph, std::span<const Bypass> bypasses);

}  // namespace lamina
