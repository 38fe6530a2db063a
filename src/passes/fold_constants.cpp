#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "ops/view.h"
#include "passes/passes.h"

namespace lamina {
namespace {

/// Drops the conditions that are constant. False if one of them fails.
bool settle_conditions(Node& node, const Graph& graph) {
  bool live = true;
  std::erase_if(node.conditions, [&](const Condition& condition) {
    const Tensor& value = graph.values[condition.value].constant;
    live = live && (!value || is_true(value, graph.name(condition.value)) == condition.holds);
    return static_cast<bool>(value);
  });
  return live;
}

/// A Dropout that gives no mask is an Identity once its switch for training is known to be off.
void settle_dropout(Node& node, const Graph& graph) {
  if (node.type != "Dropout" || node.writes() != std::vector{node.outputs[0]}) {
    return;
  }
  const Tensor training = graph.constant(node.input(2));
  if (training.size() == 1 && to_integers(training)[0] == 0) {
    node.inputs.resize(1);
    node.op = std::make_shared<const Identity>();
  }
}

/// The value that the node passes on unchanged, or `kNoValue`.
ValueId passed_value(Node& node, const Graph& graph) {
  if (operator_as<Merge>(node) != nullptr && graph.constant(node.inputs[0])) {
    const bool holds = is_true(graph.constant(node.inputs[0]), graph.name(node.inputs[0]));
    node.inputs[1] = node.inputs[2] = node.inputs[holds ? 1 : 2];
    return node.inputs[1];
  }
  return operator_as<Identity>(node) != nullptr ? node.inputs[0] : kNoValue;
}

bool is_foldable(const Node& node, const Graph& graph) {
  return !node.op->is_random() && operator_as<ControlFlow>(node) == nullptr &&
         operator_as<ContainerOperator>(node) == nullptr &&
         std::ranges::all_of(node.inputs,
                             [&](ValueId id) { return id == kNoValue || graph.constant(id); });
}

bool try_to_evaluate(const Node& node, Facts& facts) {
  try {
    evaluate(node, facts);
  } catch (const Error&) {
    // A fault in a branch matters only to the runs that take it.
    if (node.conditions.empty()) {
      throw;
    }
    return false;
  }
  return true;
}

}  // namespace

void fold_constants(Graph& graph, std::string_view spared) {
  Facts facts = constant_facts(graph);
  for (Node& node : graph.nodes) {
    if (!settle_conditions(node, graph)) {
      for (const ValueId id : node.writes()) {
        if (std::ranges::count(graph.outputs, id) > 0) {
          fail<InvalidModel>("the output \"{}\" lies in a branch that is never taken",
                             graph.name(id));
        }
      }
      node.op = nullptr;
      continue;
    }
    settle_dropout(node, graph);
    if (const Tensor passed = graph.constant(passed_value(node, graph))) {
      // Exporters tie weights this way. Sharing the elements lets them share a packing too.
      facts[node.outputs[0]] = fact_of(passed, graph.name(node.outputs[0]));
    } else if (node.type == spared || !is_foldable(node, graph) || !try_to_evaluate(node, facts)) {
      continue;
    }
    for (const ValueId id : node.writes()) {
      graph.values[id].constant = facts[id].value;
    }
    node.op = nullptr;
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
