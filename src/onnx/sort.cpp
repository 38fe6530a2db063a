#include "onnx/sort.h"

#include "base/error.h"

namespace lamina::onnx {

void sort_nodes(Graph& graph) {
  enum class State { unseen, waiting, placed };
  struct Visit {
    int node;
    std::vector<ValueId> reads;
    std::size_t next = 0;
  };

  const Uses uses(graph);
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  // A chain of nodes may be longer than the call stack is deep.
  std::vector<Visit> path;
  const auto reach = [&](int index) {
    if (states[index] == State::waiting) {
      fail<InvalidModel>("the graph has a cycle: {} depends on its own output",
                         graph.nodes[index].label());
    }
    if (states[index] == State::unseen) {
      states[index] = State::waiting;
      path.push_back({index, graph.nodes[index].reads()});
    }
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    reach(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      Node& node = graph.nodes[visit.node];
      if (visit.next == visit.reads.size()) {
        states[visit.node] = State::placed;
        sorted.push_back(std::move(node));
        path.pop_back();
      } else if (const ValueId id = visit.reads[visit.next++]; uses.writer(id) != Uses::kNone) {
        reach(uses.writer(id));
      }
    }
  }
  graph.nodes = std::move(sorted);
}

}  // namespace lamina::onnx
