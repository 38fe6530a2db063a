// A function of one element commutes with a view that only moves elements, at any size. Between the
// two ends the numbers change, so the values there are new ones.

#include <algorithm>

#include "ops/registry.h"
#include "ops/view.h"
#include "passes/tails.h"

namespace lamina {
namespace {

/// The other views drop or repeat elements.
bool shows_each_element_once(const Node& node) {
  constexpr std::array<std::string_view, 5> kTypes{"Flatten", "Reshape", "Squeeze", "Transpose",
                                                   "Unsqueeze"};
  return operator_as<ViewOperator>(node) != nullptr && std::ranges::count(kTypes, node.type) > 0;
}

/// Has `epilogue` go on with `chain`, whose one operand is the result so far.
void continue_with(Epilogue& epilogue, const Epilogue& chain) {
  const size_t base = epilogue.code.size();
  for (Instruction instruction : chain.code) {
    for (Source& source : instruction.arguments) {
      if (source.kind == Source::Kind::instruction) {
        source = Source::instruction(base + source.index);
      } else if (source.kind == Source::Kind::operand) {
        source = base == 0 ? Source::result() : Source::instruction(base - 1);
      }
    }
    epilogue.code.push_back(instruction);
  }
}

/// The nodes from a chain back to what could take it: the chain, the views, and that head. Empty if
/// there is none.
std::vector<int> find_path(const Graph& graph, const Uses& uses, const PassContext& context,
                           const EpilogueLimits& limits, int last) {
  const Node& chain = graph.nodes[last];
  if (operator_as<Load>(chain) == nullptr || chain.epilogue.operands.size() != 1 ||
      !context.owns(chain)) {
    return {};
  }
  std::vector<int> path{last};
  for (ValueId id = chain.epilogue.operands[0];;) {
    if (uses.sole_reader(id) != path.back() || uses.writer(id) == Uses::kNone) {
      return {};
    }
    const Node& node = graph.nodes[path.emplace_back(uses.writer(id))];
    if (!context.owns(node) || node.writes().size() != 1 || node.outputs[0] != id) {
      return {};
    }
    if (!shows_each_element_once(node)) {
      const bool takes_chain =
          (limits.is_producer(node) || operator_as<Load>(node) != nullptr) &&
          node.epilogue.code.size() + chain.epilogue.code.size() <= limits.instructions;
      return takes_chain && path.size() > 2 ? path : std::vector<int>();
    }
    id = node.inputs[0];
  }
}

}  // namespace

void fuse_across_views(Graph& graph, const PassContext& context, const EpilogueLimits& limits) {
  // All are found first, while the facts still describe the graph. One path's chain may be the
  // head of the next, which is then left alone.
  const Uses uses(graph);
  std::vector<std::vector<int>> paths;
  std::vector<bool> is_moved(graph.nodes.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    std::vector<int> path = find_path(graph, uses, context, limits, index);
    if (!path.empty() && !is_moved[path.back()]) {
      is_moved[index] = true;
      paths.push_back(std::move(path));
    }
  }
  for (const std::vector<int>& path : paths) {
    Node& chain = graph.nodes[path.front()];
    Node& head = graph.nodes[path.back()];
    graph.nodes[path[1]].outputs[0] = chain.outputs[0];
    for (size_t step = 2; step < path.size(); ++step) {
      ValueId& output = graph.nodes[path[step]].outputs[0];
      output = graph.add_value(graph.name(output) + "." + chain.name);
      graph.nodes[path[step - 1]].inputs[0] = output;
    }
    continue_with(head.epilogue, chain.epilogue);
    absorb(head, chain);
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
