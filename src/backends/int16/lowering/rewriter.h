// Builds a graph's new list of nodes, for inputs of one size.
#pragma once

#include <string_view>

#include "graph/graph.h"
#include "ops/facts.h"

namespace lamina::int16 {

/// Knows the facts of each value as soon as it is added. Calibration finds values by name, so the
/// names that this gives are part of the format of `scales.json`.
class Rewriter {
 public:
  /// Takes the graph's nodes out of it, and puts back those that are added.
  Rewriter(Graph& graph, Facts facts);

  Graph& graph() const { return graph_; }
  const std::vector<Node>& old_nodes() const { return old_nodes_; }

  DType dtype(ValueId id) const { return facts_[id].dtype; }
  Shape shape(ValueId id) const { return facts_[id].shape; }
  Tensor constant(ValueId id) const { return graph_.constant(id); }
  /// Valid until the next value is added.
  ArgumentList arguments(const Node& node) const { return {facts_, node.inputs}; }

  /// The nodes that follow stand for this one, and have its name and origins.
  void start(const Node& original);
  /// Makes `made` the original's output with that index.
  void finish(ValueId made, std::size_t output = 0);
  /// Takes back the nodes since `start`.
  void abandon();

  ValueId add_value(std::string name, Tensor constant = {});
  /// Named after the original's output and its role there.
  ValueId add_part(std::string_view role, Tensor constant = {});

  /// Adds the node as it is. If all that it reads is constant, its outputs become constants
  /// instead.
  void add(Node node);

  /// A node of one output, with `op` or else the operator of that type.
  ValueId add(std::string_view role, std::string type, std::vector<ValueId> inputs,
              Attributes attributes = {}, std::shared_ptr<const Operator> op = nullptr);

  // Views. Each has the name and the scale of its input, and is that input if it changes nothing.

  ValueId reshape(ValueId id, const Shape& shape);
  ValueId transpose(ValueId id, const Shape& order);
  ValueId slice(ValueId id, int64_t axis, int64_t first, int64_t count, int64_t step = 1);

  ValueId concat(std::string_view role, std::vector<ValueId> parts, int64_t axis);

 private:
  ValueId add_view(std::string type, ValueId id, const std::vector<Shape>& parameters,
                   Attributes attributes = {});
  ValueId add_for_original(Node node, ValueId output);

  Graph& graph_;
  Facts facts_;
  std::vector<Node> old_nodes_;
  Node original_;
  std::size_t first_node_ = 0;
  ValueId first_value_ = 0;
};

}  // namespace lamina::int16
