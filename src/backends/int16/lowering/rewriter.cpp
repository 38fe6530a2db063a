#include "backends/int16/lowering/rewriter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "ops/registry.h"

namespace lamina::int16 {

Rewriter::Rewriter(Graph& graph, Facts facts)
    : graph_(graph), facts_(std::move(facts)), old_nodes_(std::exchange(graph.nodes, {})) {}

void Rewriter::start(const Node& original) {
  original_ = {.name = original.name, .outputs = original.outputs, .origins = original.origins};
  first_node_ = graph_.nodes.size();
  first_value_ = static_cast<ValueId>(graph_.values.size());
}

void Rewriter::finish(ValueId made, size_t output) {
  const ValueId id = original_.outputs[output];
  if (made >= first_value_ && graph_.nodes.size() > first_node_ &&
      graph_.nodes.back().outputs[0] == made) {
    graph_.nodes.back().outputs[0] = id;
  } else {
    add_for_original({.type = "Identity", .inputs = {made}}, id);
  }
}

void Rewriter::abandon() {
  graph_.nodes.resize(first_node_);
}

ValueId Rewriter::add_value(std::string name, Tensor constant) {
  const ValueId id = graph_.add_value(std::move(name), std::move(constant));
  facts_.push_back(fact_of(graph_.constant(id), graph_.name(id)));
  return id;
}

ValueId Rewriter::add_part(std::string_view role, Tensor constant) {
  // By the node's name, which stays whichever of its outputs are needed.
  return add_value(fmt::format("{}/{}", original_.name, role), std::move(constant));
}

void Rewriter::add(Node node) {
  evaluate(node, facts_);
  if (needs_step(node, facts_)) {
    graph_.nodes.push_back(std::move(node));
    return;
  }
  for (const ValueId id : node.writes()) {
    Fact& fact = facts_[id];
    fact.value = fact.value ? fact.value : Tensor(fact.dtype, fact.shape);
    graph_.values[id].constant = fact.value;
  }
}

ValueId Rewriter::add_for_original(Node node, ValueId output) {
  node.name = original_.name;
  node.origins = original_.origins;
  node.outputs = {output};
  Graph alone;
  alone.nodes.push_back(std::move(node));
  bind_operators(alone);
  add(std::move(alone.nodes[0]));
  return output;
}

ValueId Rewriter::add(std::string_view role, std::string type, std::vector<ValueId> inputs,
                      Attributes attributes, std::shared_ptr<const Operator> op) {
  return add_for_original({.type = std::move(type),
                           .attributes = std::move(attributes),
                           .inputs = std::move(inputs),
                           .op = std::move(op)},
                          add_part(role));
}

ValueId Rewriter::add_view(std::string type, ValueId id, const std::vector<Shape>& parameters,
                           Attributes attributes) {
  Node node{.type = std::move(type), .attributes = std::move(attributes), .inputs = {id}};
  for (const Shape& numbers : parameters) {
    node.inputs.push_back(add_part("parameter", make_tensor({std::ssize(numbers)}, numbers)));
  }
  const ValueId view = add_value(graph_.name(id));
  graph_.values[view].scale = graph_.values[id].scale;
  return add_for_original(std::move(node), view);
}

ValueId Rewriter::reshape(ValueId id, const Shape& shape) {
  return shape == facts_[id].shape ? id : add_view("Reshape", id, {shape});
}

ValueId Rewriter::transpose(ValueId id, const Shape& order) {
  return std::ranges::is_sorted(order) ? id : add_view("Transpose", id, {}, {{"perm", order}});
}

ValueId Rewriter::slice(ValueId id, int64_t axis, int64_t first, int64_t count, int64_t step) {
  if (count == facts_[id].shape[axis] && step == 1) {
    return id;
  }
  const int64_t end = first + count * step;
  return add_view("Slice", id, {{first}, {end < 0 ? -2 * kMaxElements : end}, {axis}, {step}});
}

ValueId Rewriter::concat(std::string_view role, std::vector<ValueId> parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : add(role, "Concat", std::move(parts), {{"axis", axis}});
}

}  // namespace lamina::int16
