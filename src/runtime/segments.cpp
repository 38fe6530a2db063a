#include "runtime/segments.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// The level of each node. Even levels are plans. Odd ones hold the nodes that run between them.
std::vector<int> find_levels(const Graph& graph) {
  // The graph's inputs are there before the first plan.
  std::vector<int> written_at(graph.values.size(), -1);
  // Whether the value follows from constants and shapes, and from what those shapes depend on.
  std::vector<bool> plannable(graph.values.size());
  for (size_t id = 0; id < plannable.size(); ++id) {
    plannable[id] = static_cast<bool>(graph.values[id].constant);
  }
  const auto known_at = [&](ValueId id) { return written_at[id] + (plannable[id] ? 0 : 1); };

  std::vector<int> levels;
  levels.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    int earliest = 0;
    int earliest_plan = 0;
    bool follows = !node.op->is_random();
    for (const ValueId id : node.reads()) {
      earliest = std::max(earliest, written_at[id]);
    }
    for (const Condition& condition : node.conditions) {
      earliest_plan = std::max(earliest_plan, known_at(condition.value));
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId id = node.inputs[input];
      if (id != kNoValue && node.op->need(input) == Need::elements_for_shape) {
        earliest_plan = std::max(earliest_plan, known_at(id));
      } else if (id != kNoValue && node.op->need(input) == Need::elements) {
        follows = follows && plannable[id];
      }
    }
    const bool is_between = operator_as<Repetition>(node) != nullptr ||
                            operator_as<ContainerOperator>(node) != nullptr ||
                            (operator_as<EagerOperator>(node) != nullptr && !follows);
    levels.push_back(is_between ? earliest | 1 : round_up(std::max(earliest, earliest_plan), 2));
    for (const ValueId id : node.writes()) {
      written_at[id] = levels.back();
      plannable[id] = follows && !is_between;
    }
  }
  return levels;
}

std::vector<bool> find_deciding_inputs(const Graph& graph) {
  std::vector<bool> deciding(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const bool decides =
        operator_as<EagerOperator>(node) != nullptr ||
        std::ranges::any_of(node.writes(), [&](ValueId id) { return deciding[id]; });
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const Need need = node.op->need(input);
      if (node.inputs[input] != kNoValue &&
          (need == Need::elements_for_shape || (decides && need == Need::elements))) {
        deciding[node.inputs[input]] = true;
      }
    }
    for (const Condition& condition : node.conditions) {
      deciding[condition.value] = true;
    }
  }
  std::vector<bool> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    inputs.push_back(deciding[id]);
  }
  return inputs;
}

/// `members` are indices of nodes, in order. `is_alone` says that there is no other segment.
Segment extract(const Graph& whole, const Uses& uses, const std::vector<int>& members,
                bool is_alone) {
  const auto is_member = [&](int node) { return std::ranges::binary_search(members, node); };
  Segment segment;
  Graph& part = segment.graph;
  part.original = whole.original;
  std::unordered_map<ValueId, ValueId> local{{kNoValue, kNoValue}};
  const auto localize = [&](ValueId id) {
    const auto [entry, is_new] = local.try_emplace(id, std::ssize(part.values));
    if (is_new) {
      part.values.push_back(whole.values[id]);
      if (!whole.values[id].constant && !is_member(uses.writer(id))) {
        part.inputs.push_back(entry->second);
        segment.inputs.push_back(id);
      }
    }
    return entry->second;
  };
  if (is_alone) {
    std::ranges::for_each(whole.inputs, localize);
  }
  for (const int index : members) {
    Node& node = part.nodes.emplace_back(whole.nodes[index]);
    std::ranges::copy_if(node.writes(), std::back_inserter(segment.outputs), [&](ValueId id) {
      return uses.is_output(id) || !std::ranges::all_of(uses.readers(id), is_member);
    });
    std::ranges::transform(node.inputs, node.inputs.begin(), localize);
    std::ranges::transform(node.outputs, node.outputs.begin(), localize);
    for (Condition& condition : node.conditions) {
      condition.value = localize(condition.value);
    }
  }
  if (is_alone) {
    segment.outputs = whole.outputs;
  }
  std::ranges::transform(segment.outputs, std::back_inserter(part.outputs), localize);
  segment.deciding = find_deciding_inputs(part);
  return segment;
}

}  // namespace

std::vector<Segment> split_into_segments(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<int> levels = find_levels(graph);
  std::map<int, std::vector<int>> members;
  for (int index = 0; index < std::ssize(levels); ++index) {
    members[levels[index]].push_back(index);
  }
  if (members.empty() || members.rbegin()->first == 0) {
    return {extract(graph, uses, members[0], true)};
  }
  std::vector<Segment> segments;
  for (const auto& [level, nodes] : members) {
    if (level % 2 == 0) {
      segments.push_back(extract(graph, uses, nodes, false));
      continue;
    }
    for (const int node : nodes) {
      segments.emplace_back(extract(graph, uses, {node}, false)).is_planned = false;
    }
  }
  return segments;
}

}  // namespace lamina
