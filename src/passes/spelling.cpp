#include "passes/spelling.h"

#include <algorithm>

#include "ops/registry.h"

namespace lamina {

ValueId Spelling::constant(Tensor value) {
  return graph_.add_value(original_.name + "." + std::to_string(graph_.values.size()),
                          std::move(value));
}

ValueId Spelling::add(std::string type, std::vector<ValueId> inputs, Attributes attributes) {
  return add(
      {.type = std::move(type), .attributes = std::move(attributes), .inputs = std::move(inputs)});
}

ValueId Spelling::add(std::shared_ptr<const Operator> view, std::vector<ValueId> inputs) {
  return add({.type = "View", .inputs = std::move(inputs), .op = std::move(view)});
}

ValueId Spelling::add(Node node) {
  const ValueId result = constant({});
  node.name = original_.name;
  node.origins = original_.origins;
  node.outputs = {result};
  Graph alone;
  alone.nodes.push_back(std::move(node));
  bind_operators(alone);
  Node& bound = alone.nodes[0];
  if (!std::ranges::all_of(bound.inputs, [&](ValueId id) { return is_constant(id); })) {
    nodes_.push_back(std::move(bound));
    return result;
  }
  Facts facts(1);
  facts.reserve(1 + bound.inputs.size());
  bound.outputs = {0};
  for (ValueId& id : bound.inputs) {
    facts.push_back(fact_of(graph_.constant(id), graph_.name(id)));
    id = static_cast<ValueId>(facts.size() - 1);
  }
  evaluate(bound, facts);
  graph_.values[result].constant = facts[0].value;
  return result;
}

std::vector<Node> Spelling::finish(ValueId result) && {
  if (nodes_.empty() || nodes_.back().outputs[0] != result) {
    add("Identity", {result});
  }
  nodes_.back().outputs[0] = original_.outputs[0];
  // A constant that only led to another may be as large as a weight.
  for (ValueId id = first_value_; id < std::ssize(graph_.values); ++id) {
    const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, id) > 0; };
    if (std::ranges::none_of(nodes_, reads)) {
      graph_.values[id].constant = {};
    }
  }
  return std::move(nodes_);
}

void spell_nodes(Graph& graph, FunctionRef<ValueId(const Node&, Spelling&)> spell) {
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    Spelling spelling(graph, node);
    if (const ValueId result = spell(node, spelling); result != kNoValue) {
      std::ranges::move(std::move(spelling).finish(result), std::back_inserter(nodes));
    } else {
      nodes.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace lamina
