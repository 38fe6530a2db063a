#include <numeric>

#include "passes/transformer.h"

namespace lamina {

void skip_identities(Graph& graph, const PassContext& context) {
  const Uses uses(graph);
  std::vector<ValueId> originals(graph.values.size());
  std::iota(originals.begin(), originals.end(), 0);
  for (Node& node : graph.nodes) {
    for (auto* ids : {&node.inputs, &node.epilogue.operands}) {
      for (ValueId& id : *ids) {
        id = id == kNoValue ? id : originals[id];
      }
    }
    if (node.type != "Identity" && node.type != "Cast") {
      continue;
    }
    const ValueId input = node.inputs[0];
    const ValueId output = node.outputs[0];
    // The step that computes the input also answers for this node.
    const int writer = uses.writer(input);
    if (writer != Uses::kNone && context.owns(graph.nodes[writer]) && node.epilogue.empty() &&
        !uses.is_output(output) && context.facts[input].dtype == context.facts[output].dtype) {
      originals[output] = input;
      absorb(graph.nodes[writer], node);
    }
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
