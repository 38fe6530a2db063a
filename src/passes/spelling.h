// Putting several nodes in the place of one.
#pragma once

#include "passes/passes.h"

namespace lamina {

/// The nodes that stand for one. Each has its name and origins.
class Spelling {
 public:
  Spelling(Graph& graph, const Node& original) : graph_(graph), original_(original) {}

  bool is_constant(ValueId id) const { return static_cast<bool>(graph_.constant(id)); }
  ValueId constant(Tensor value);

  /// Adds a node and gives its output. If all that it reads is constant, it is computed now.
  ValueId add(std::string type, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId add(std::shared_ptr<const Operator> view, std::vector<ValueId> inputs);

  /// The nodes, with `result` as the original's output.
  std::vector<Node> finish(ValueId result) &&;

 private:
  ValueId add(Node node);

  Graph& graph_;
  const Node& original_;
  ValueId first_value_ = static_cast<ValueId>(graph_.values.size());
  std::vector<Node> nodes_;
};

/// Replaces each node of one output for which `spell` gives a result, rather than `kNoValue`.
void spell_nodes(Graph& graph, FunctionRef<ValueId(const Node&, Spelling&)> spell);

}  // namespace lamina
