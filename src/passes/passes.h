// Rewrites of a graph, shared by all backends. Each has its own file.
#pragma once

#include <functional>
#include <string_view>

#include "base/function_ref.h"
#include "graph/graph.h"
#include "ops/facts.h"

namespace lamina {

/// Runs a rewrite and checks that it left the graph valid.
void apply_pass(std::string_view name, Graph& graph, FunctionRef<void(Graph&)> rewrite);

/// Removes the nodes whose `op` a pass has cleared.
void erase_absorbed_nodes(Graph& graph);

/// Keeps them in order, each once.
void add_origins(std::vector<int>& origins, const std::vector<int>& more);

/// Records that `node` now also computes what `other` did, and marks `other` for erasing.
void absorb(Node& node, Node& other);

// Once a session. These hold whatever the sizes of the inputs.

/// Drops the nodes, constants and optional outputs that no output of the graph needs.
/// It works before operators are bound.
void remove_dead_code(Graph& graph);

/// Runs each node that reads only constants, and keeps its result. Of an If whose condition is
/// constant, one branch is left. Nodes of the type `spared` are not run.
void fold_constants(Graph& graph, std::string_view spared = {});

/// Makes each Gather of one constant index a view.
void view_single_gathers(Graph& graph);

/// Folds a BatchNormalization, or arithmetic with a constant for each channel, into the weight and
/// bias of the convolution or Gemm before it.
void fold_scales(Graph& graph);

// Once a program. These see the first run's shapes. All that they may rely on for later runs is
// what `Program::fit` checks: types, ranks, which axes have size one, and that operands broadcast
// into their results.

struct PassContext {
  const Facts& facts;
  /// Whether the backend that asked for the pass runs this node. Others must be left alone.
  FunctionRef<bool(const Node&)> owns;
};

struct Pass {
  std::string_view name;
  std::function<void(Graph&, const PassContext&)> rewrite;
};

/// Whether `express_elementwise` can rewrite the node.
bool is_expressible(const Graph& graph, const Node& node, const Facts& facts);

/// Turns each elementwise node, and each BatchNormalization with constant statistics, into a
/// `Load` with an epilogue.
void express_elementwise(Graph& graph, const PassContext& context);

/// Lets a convolution read through the Pad before it.
void absorb_pads(Graph& graph, const PassContext& context);

struct EpilogueLimits {
  std::size_t instructions;
  std::size_t operands;
  /// Whether the backend's kernel for this node can apply an epilogue.
  bool (*is_producer)(const Node&);
};

/// Moves `Load` nodes into the epilogue of the producer or the chain that they follow.
void fuse_epilogues(Graph& graph, const PassContext& context, const EpilogueLimits& limits);

/// Replaces the spelled-out forms of Swish, Mish, HardSwish and GELU by single instructions.
void name_activations(Graph& graph, const PassContext& context);

}  // namespace lamina
