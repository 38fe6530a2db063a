#include "passes/passes.h"

#include <algorithm>

#include "base/error.h"
#include "base/watch.h"

namespace lamina {

void apply_pass(std::string_view name, Graph& graph, FunctionRef<void(Graph&)> rewrite) {
  check_stop();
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

void add_origins(std::vector<int>& origins, const std::vector<int>& more) {
  origins.insert(origins.end(), more.begin(), more.end());
  std::ranges::sort(origins);
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());
}

void absorb(Node& node, Node& other) {
  add_origins(node.origins, other.origins);
  other.op = nullptr;
}

}  // namespace lamina
