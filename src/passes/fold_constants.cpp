#include <algorithm>

#include "ops/registry.h"
#include "ops/view.h"
#include "passes/passes.h"

namespace lamina {

void fold_constants(Graph& graph, std::string_view spared) {
  Facts facts = constant_facts(graph);
  const auto is_constant = [&](ValueId id) { return static_cast<bool>(facts[id].value); };
  for (Node& node : graph.nodes) {
    if (node.type == spared || node.op->is_random() ||
        !std::ranges::all_of(node.reads(), is_constant)) {
      continue;
    }
    if (operator_as<Identity>(node) != nullptr && node.outputs.size() == 1) {
      // Exporters tie weights this way. Sharing the elements lets them share a packing too.
      const Tensor& value = facts[node.inputs[0]].value;
      facts[node.outputs[0]] = {value.dtype(), value.shape(), value, graph.name(node.outputs[0])};
    } else {
      evaluate(node, facts);
    }
    for (const ValueId id : node.writes()) {
      graph.values[id].constant = facts[id].value;
    }
    node.op = nullptr;
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
