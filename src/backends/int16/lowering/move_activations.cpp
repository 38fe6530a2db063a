#include <utility>

#include "backends/int16/lowering/spellings.h"
#include "ops/pool.h"
#include "ops/registry.h"
#include "ops/view.h"

namespace lamina::int16 {
namespace {

/// The two change places, and the value between them keeps its writer and its reader.
void exchange_nodes(Graph& graph, Node& first, Node& second, const std::string& name) {
  Value& between = graph.values[first.outputs[0]];
  between = {.info = {.name = name}};
  std::swap(first.inputs[0], second.inputs[0]);
  std::swap(first.outputs[0], second.outputs[0]);
  std::swap(first, second);
}

}  // namespace

void move_activations(Graph& graph, const Facts& facts) {
  const Uses uses(graph);
  const auto private_writer = [&](const Node& node) {
    const ValueId id = node.inputs[0];
    return uses.sole_reader(id) != Uses::kNone && uses.writer(id) != Uses::kNone
               ? &graph.nodes[uses.writer(id)]
               : nullptr;
  };
  const auto only_reorders = [&](const Node* node) {
    return node != nullptr && operator_as<ViewOperator>(*node) != nullptr &&
           node->outputs.size() == 1 &&
           facts[node->inputs[0]].size() == facts[node->outputs[0]].size();
  };
  for (Node& node : graph.nodes) {
    for (Node* moving = &node;
         operator_as<Activation>(*moving) != nullptr && only_reorders(private_writer(*moving));) {
      Node* view = private_writer(*moving);
      exchange_nodes(graph, *view, *moving, graph.name(moving->outputs[0]));
      moving = view;
    }
  }
  for (Node& node : graph.nodes) {
    const auto* pool = operator_as<Pool>(node);
    if (pool == nullptr || pool->kind != Pool::Kind::maximum ||
        node.writes() != std::vector{node.outputs[0]}) {
      continue;
    }
    Node* before = private_writer(node);
    const auto* activation = before != nullptr ? operator_as<Activation>(*before) : nullptr;
    if (activation != nullptr && activation->curve.never_decreases()) {
      exchange_nodes(graph, *before, node, graph.name(before->inputs[0]));
    }
  }
}

}  // namespace lamina::int16
