#include "passes/clean_up.h"

#include "base/error.h"
#include "ops/control.h"
#include "ops/random.h"
#include "ops/registry.h"
#include "passes/dissolve_sequences.h"
#include "passes/passes.h"
#include "passes/quantized.h"

namespace lamina {
namespace {

void fold(Graph& graph, std::string_view spared) {
  try {
    apply_pass("fold_constants", graph, [&](Graph& same) { fold_constants(same, spared); });
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());
  }
}

void simplify(Graph& graph, bool fuse) {
  if (fuse) {
    fold(graph, "DequantizeLinear");
    apply_pass("dissolve_sequences", graph, &dissolve_sequences);
    bind_operators(graph);
    apply_pass("join_quantized", graph, &join_quantized);
    apply_pass("remove_dead_code", graph, &remove_dead_code);
  }
  fold(graph, {});
  apply_pass("view_single_gathers", graph, &view_single_gathers);
  if (fuse) {
    apply_pass("fold_scales", graph, &fold_scales);
  }
}

void keep_original(Graph& graph) {
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    graph.values[id].original = id;
  }
  graph.original = nullptr;
  graph.original = std::make_shared<const Graph>(graph);
}

/// What the body captures may have become constant, and can then be packed once.
void clean_up_body(Node& node, const Graph& outer, const CleanUp& options) {
  const Repetition& op = *operator_as<Repetition>(node);
  Graph body = *op.body;
  int64_t captures = op.captures;
  const int64_t first = std::ssize(node.inputs) - captures;
  for (int64_t index = std::ssize(node.inputs) - 1; index >= first; --index) {
    if (const Tensor constant = outer.constant(node.inputs[index])) {
      body.values[body.inputs[index]].constant = constant;
      body.inputs.erase(body.inputs.begin() + index);
      node.inputs.erase(node.inputs.begin() + index);
      --captures;
    }
  }
  try {
    clean_up(body, options);
  } catch (const Error&) {
    rethrow_with_context(node.label());
  }
  node.attributes.set("body", std::make_shared<const Graph>(std::move(body)));
  node.attributes.set("captures", captures);
  node.op = nullptr;
}

}  // namespace

void clean_up(Graph& graph, const CleanUp& options) {
  // First, since only the nodes that the outputs need have to be supported.
  apply_pass("remove_dead_code", graph, &remove_dead_code);
  bind_operators(graph);
  if (options.seed) {
    seed_random_operators(graph, *options.seed);
  }
  keep_original(graph);
  if (options.fold) {
    simplify(graph, options.fuse);
  }
  for (Node& node : graph.nodes) {
    if (operator_as<Repetition>(node) != nullptr) {
      clean_up_body(node, graph, options);
    }
  }
  bind_operators(graph);
  apply_pass("remove_dead_code", graph, &remove_dead_code);
}

}  // namespace lamina
