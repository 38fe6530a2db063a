#include "runtime/branches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {

bool is_taken(const Node& node, const Facts& facts) {
  return std::ranges::all_of(node.conditions, [&](const Condition& condition) {
    const Fact& fact = facts[condition.value];
    return is_true(fact.value, fact.name) == condition.holds;
  });
}

ValueId handed_on(const Node& node, const Facts& facts) {
  if (operator_as<Merge>(node) != nullptr) {
    const Fact& condition = facts[node.inputs[0]];
    return node.inputs[is_true(condition.value, condition.name) ? 1 : 2];
  }
  const bool is_identity = operator_as<Identity>(node) != nullptr;
  return is_identity && is_container(facts[node.inputs[0]].dtype) ? node.inputs[0] : kNoValue;
}

std::vector<Condition> take_branches(Graph& graph, std::span<const Fact> inputs) {
  Facts facts = initial_facts(graph, inputs);
  std::vector<ValueId> aliases(graph.values.size());
  std::iota(aliases.begin(), aliases.end(), 0);
  const auto resolve = [&](ValueId& id) { id = id == kNoValue ? id : aliases[id]; };
  std::vector<Condition> found;
  const auto holds = [&](ValueId id) {
    const Condition condition{id, is_true(facts[id].value, facts[id].name)};
    if (std::ranges::find(found, condition) == found.end()) {
      found.push_back(condition);
    }
    return condition.holds;
  };
  const auto is_met = [&](const Condition& side) {
    return holds(aliases[side.value]) == side.holds;
  };

  for (Node& node : std::exchange(graph.nodes, {})) {
    if (!std::ranges::all_of(std::exchange(node.conditions, {}), is_met)) {
      continue;
    }
    std::ranges::for_each(node.inputs, resolve);
    if (operator_as<Merge>(node) != nullptr) {
      holds(node.inputs[0]);
    }
    if (const ValueId source = handed_on(node, facts); source != kNoValue) {
      aliases[node.outputs[0]] = source;
    } else {
      evaluate(node, facts);
      graph.nodes.push_back(std::move(node));
    }
  }
  std::ranges::for_each(graph.outputs, resolve);

  // What an untaken branch would have given to later segments is no tensor. It counts as one more
  // input, which no run feeds, so that the graph stays valid.
  for (const ValueId id : graph.outputs) {
    if (facts[id].dtype == DType::undefined && std::ranges::count(graph.inputs, id) == 0) {
      graph.inputs.push_back(id);
    }
  }
  return found;
}

}  // namespace lamina
