// Passes that bring nodes to kernels which a backend has for others. Each runs once a program, and
// none merges nodes, so they also serve without fusion.
#pragma once

#include <optional>

#include "passes/passes.h"

namespace lamina {

/// Makes each Einsum views, sums and products of two operands at a time.
void expand_einsum(Graph& graph, const PassContext& context);

/// Spells LpNormalization and ReduceLogSumExp in float32 as plainer reductions and arithmetic.
void expand_reductions(Graph& graph, const PassContext& context);

/// A graph of one node, and its facts.
struct LoneNode {
  Graph graph;
  Facts facts;
};

/// If the node computes in float16 or bfloat16, what `widen_halves` would make of it.
std::optional<LoneNode> widened_alone(const Graph& graph, const Node& node, const Facts& facts);

/// Has each node that computes in float16 or bfloat16 do so in float32, between Casts. With
/// `stay_wide`, a result is rounded only where something needs it narrow. `widen` converts a
/// constant.
void widen_halves(Graph& graph, const PassContext& context, bool stay_wide,
                  FunctionRef<Tensor(const Tensor&)> widen);

}  // namespace lamina
