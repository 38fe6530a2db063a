#include <algorithm>
#include <map>

#include "ops/fused_attention.h"
#include "passes/tails.h"

namespace lamina {
namespace {

/// Whether planning computes the node, from no more than the shape of that value.
bool only_measures(const Node& node, ValueId id, const Facts& facts) {
  const auto is_known = [&](ValueId output) { return output == kNoValue || facts[output].value; };
  if (!std::ranges::all_of(node.outputs, is_known)) {
    return false;
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == id && node.op->need(index) != Need::shape) {
      return false;
    }
  }
  return true;
}

}  // namespace

void outline_sizes(Graph& graph, const PassContext& context, const EpilogueLimits& limits) {
  const Uses uses(graph);
  const auto is_elementwise = [&](const Node& node) {
    return is_expressible(graph, node, context.facts) && context.owns(node);
  };
  // By the index of the node that each stands for. An outline only measures its inputs in turn, so
  // the search goes backwards, up to the producer.
  std::map<int, Node> outlines;
  for (int index = std::ssize(graph.nodes) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    const ValueId id = node.outputs[0];
    if (node.outputs.size() != 1 || uses.is_output(id) || context.facts[id].value) {
      continue;
    }
    const auto measures = [&](int reader) {
      return only_measures(graph.nodes[reader], id, context.facts);
    };
    const auto asks = [&](int reader) { return outlines.contains(reader) || measures(reader); };
    const auto could_fuse = [&](int reader) {
      return measures(reader) || is_elementwise(graph.nodes[reader]);
    };
    const std::vector<int>& readers = uses.readers(id);
    if (std::ranges::none_of(readers, asks) || std::ranges::all_of(readers, measures) ||
        !std::ranges::all_of(readers, could_fuse) || !node.epilogue.empty() ||
        !(is_elementwise(node) || (limits.is_producer(node) && context.owns(node)))) {
      continue;
    }
    const ValueId stand_in = graph.add_value(graph.name(id) + ".outline");
    outlines[index] = {.name = node.name,
                       .type = node.type,
                       .inputs = node.inputs,
                       .outputs = {stand_in},
                       .op = std::make_shared<const Outline>(node.op, false)};
    for (const int reader : readers) {
      if (outlines.contains(reader)) {
        std::ranges::replace(outlines.at(reader).inputs, id, stand_in);
      } else if (measures(reader)) {
        std::ranges::replace(graph.nodes[reader].inputs, id, stand_in);
      }
    }
  }
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size() + outlines.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (outlines.contains(index)) {
      nodes.push_back(std::move(outlines.at(index)));
    }
    nodes.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace lamina
