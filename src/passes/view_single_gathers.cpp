#include "ops/select.h"
#include "passes/passes.h"

namespace lamina {

void view_single_gathers(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.type == "Gather" && graph.constant(node.input(1)).size() == 1) {
      node.op = std::make_shared<const Select>(node);
    }
  }
}

}  // namespace lamina
