#include <algorithm>
#include <map>
#include <numeric>

#include "ops/cast.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/transformer.h"

namespace lamina {
namespace {

bool passes_input_on(const Node& node, const Facts& facts) {
  return (operator_as<Identity>(node) != nullptr || operator_as<Cast>(node) != nullptr) &&
         node.epilogue.empty() && facts[node.inputs[0]].dtype == facts[node.outputs[0]].dtype;
}

/// CastLike gives a number the type of a tensor, which a program's guards fix. As a reader of that
/// tensor, it would keep it from being fused away.
void fold_cast_numbers(Graph& graph, const Facts& facts) {
  for (Node& node : graph.nodes) {
    if (operator_as<Cast>(node) != nullptr && graph.constant(node.inputs[0]).size() == 1) {
      graph.values[node.outputs[0]].constant = facts[node.outputs[0]].value;
      node.op = nullptr;
    }
  }
  erase_absorbed_nodes(graph);
}

/// For each node of the file, how many of the nodes that it became have work to do.
std::map<int, int> count_parts(const Graph& graph, const Facts& facts) {
  std::map<int, int> parts;
  for (const Node& node : graph.nodes) {
    for (const int origin : node.origins) {
      parts[origin] += needs_step(node, facts) ? 1 : 0;
    }
  }
  return parts;
}

}  // namespace

void skip_identities(Graph& graph, const PassContext& context) {
  fold_cast_numbers(graph, context.facts);
  const Uses uses(graph);
  std::map<int, int> parts = count_parts(graph, context.facts);
  std::vector<ValueId> originals(graph.values.size());
  std::iota(originals.begin(), originals.end(), 0);
  std::vector<int> writers(graph.values.size());
  std::ranges::transform(originals, writers.begin(), [&](ValueId id) { return uses.writer(id); });
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    for (auto* ids : {&node.inputs, &node.epilogue.operands}) {
      for (ValueId& id : *ids) {
        id = id == kNoValue ? id : originals[id];
      }
    }
    if (!passes_input_on(node, context.facts)) {
      continue;
    }
    const ValueId input = node.inputs[0];
    const ValueId output = node.outputs[0];
    if (writers[input] == Uses::kNone || !context.owns(graph.nodes[writers[input]])) {
      continue;
    }
    Node& writer = graph.nodes[writers[input]];
    if (uses.sole_reader(input) == index) {
      std::ranges::replace(writer.outputs, input, output);
      writers[output] = writers[input];
    } else if (uses.is_output(output)) {
      continue;
    } else {
      originals[output] = input;
    }
    // The step that computes the input answers for this node, unless it is a mere part of one.
    std::erase_if(node.origins, [&](int origin) { return --parts[origin] > 0; });
    absorb(writer, node);
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
