#include "passes/passes.h"

#include <algorithm>

#include "base/error.h"

namespace lamina {

void apply_pass(std::string_view name, Graph& graph, FunctionRef<void(Graph&)> rewrite) {
  rewrite(graph);
  try {
    validate(graph);
  } catch (const InvalidModel& error) {
    fail<Error>("internal error: the pass {} broke the graph: {}", name, error.what());
  }
}

void erase_absorbed_nodes(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

void absorb(Node& node, Node& other) {
  node.origins.insert(node.origins.end(), other.origins.begin(), other.origins.end());
  std::ranges::sort(node.origins);
  node.origins.erase(std::unique(node.origins.begin(), node.origins.end()), node.origins.end());
  other.op = nullptr;
}

}  // namespace lamina
