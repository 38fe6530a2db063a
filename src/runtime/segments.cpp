#include "runtime/segments.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <unordered_map>

#include "ops/operator.h"

namespace lamina {
namespace {

/// The index of the first node of each segment, and then the count of nodes.
std::vector<int> find_cuts(const Graph& graph, const Uses& uses) {
  // Whether planning could compute the value, given the elements of what earlier shapes needed.
  std::vector<bool> plannable(graph.values.size());
  for (size_t id = 0; id < plannable.size(); ++id) {
    plannable[id] = static_cast<bool>(graph.values[id].constant);
  }
  std::vector<int> cuts{0};
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    bool all_plannable = true;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId id = node.inputs[input];
      if (id == kNoValue || plannable[id] || node.op->need(input) == Need::shape) {
        continue;
      }
      if (node.op->need(input) == Need::elements) {
        all_plannable = false;
        continue;
      }
      if (uses.writer(id) >= cuts.back()) {
        cuts.push_back(index);
      }
      plannable[id] = true;
    }
    for (const ValueId id : node.writes()) {
      plannable[id] = all_plannable;
    }
  }
  cuts.push_back(std::ssize(graph.nodes));
  return cuts;
}

std::vector<bool> find_deciding_inputs(const Graph& graph) {
  std::vector<bool> deciding(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const bool decides =
        std::ranges::any_of(node.writes(), [&](ValueId id) { return deciding[id]; });
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const Need need = node.op->need(input);
      if (node.inputs[input] != kNoValue &&
          (need == Need::elements_for_shape || (decides && need == Need::elements))) {
        deciding[node.inputs[input]] = true;
      }
    }
  }
  std::vector<bool> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    inputs.push_back(deciding[id]);
  }
  return inputs;
}

Segment extract(const Graph& whole, const Uses& uses, int begin, int end) {
  Segment segment;
  Graph& part = segment.graph;
  std::unordered_map<ValueId, ValueId> local{{kNoValue, kNoValue}};
  const auto localize = [&](ValueId id) {
    const auto [entry, is_new] = local.try_emplace(id, std::ssize(part.values));
    if (is_new) {
      part.values.push_back(whole.values[id]);
      if (!whole.values[id].constant && uses.writer(id) < begin) {
        part.inputs.push_back(entry->second);
        segment.inputs.push_back(id);
      }
    }
    return entry->second;
  };
  if (begin == 0) {
    std::ranges::for_each(whole.inputs, localize);
  }
  for (Node node : std::span(whole.nodes).subspan(begin, end - begin)) {
    std::ranges::copy_if(node.writes(), std::back_inserter(segment.outputs), [&](ValueId id) {
      return uses.is_output(id) || (!uses.readers(id).empty() && uses.readers(id).back() >= end);
    });
    std::ranges::transform(node.inputs, node.inputs.begin(), localize);
    std::ranges::transform(node.outputs, node.outputs.begin(), localize);
    part.nodes.push_back(std::move(node));
  }
  if (end == std::ssize(whole.nodes)) {
    segment.outputs = whole.outputs;
  }
  std::ranges::transform(segment.outputs, std::back_inserter(part.outputs), localize);
  segment.deciding = find_deciding_inputs(part);
  return segment;
}

}  // namespace

std::vector<Segment> split_into_segments(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<int> cuts = find_cuts(graph, uses);
  std::vector<Segment> segments;
  for (size_t index = 0; index + 1 < cuts.size(); ++index) {
    segments.push_back(extract(graph, uses, cuts[index], cuts[index + 1]));
  }
  return segments;
}

}  // namespace lamina
