#include <algorithm>
#include <ranges>

#include "passes/passes.h"

namespace lamina {

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId id : graph.outputs) {
    needed[id] = true;
  }
  std::vector<Node> live;
  for (Node& node : std::views::reverse(graph.nodes)) {
    // Each keeps its position, since an operator such as Split counts its outputs.
    for (ValueId& id : node.outputs) {
      if (id != kNoValue && !needed[id]) {
        id = kNoValue;
      }
    }
    if (!node.writes().empty()) {
      for (const ValueId id : node.reads()) {
        needed[id] = true;
      }
      live.push_back(std::move(node));
    }
  }
  std::ranges::reverse(live);
  graph.nodes = std::move(live);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (!needed[id]) {
      graph.values[id].constant = {};
    }
  }
}

}  // namespace lamina
