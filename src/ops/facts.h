// Runs the shape rules over a graph, and computes whatever follows from shapes alone.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// By `ValueId`. They refer to the names in their graph, and must not outlive it.
using Facts = std::vector<Fact>;

/// Some of a node's values, in the form that an operator takes.
class ArgumentList {
 public:
  ArgumentList(const Facts& facts, std::span<const ValueId> ids);

  operator Arguments() const {
    return Arguments({many_.empty() ? few_.data() : many_.data(), size_});
  }

 private:
  std::size_t size_;
  /// A plan makes several lists for each node, and nearly all fit in here.
  std::array<const Fact*, 8> few_{};
  std::vector<const Fact*> many_;
};

/// The operator of an elementwise chain that has no producer. It has no inputs: its result takes
/// the shape that the epilogue's operands broadcast to, and only a backend that fuses can run it.
class Load final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
};

Fact fact_of(const Tensor& tensor, std::string_view name = {});

/// The facts of the graph's constants alone.
Facts constant_facts(const Graph& graph);

/// The same with one for each input of the graph.
Facts initial_facts(const Graph& graph, std::span<const Fact> inputs);

/// Adds the facts of one node's outputs, with their elements if those that it reads are known.
void evaluate(const Node& node, Facts& facts);

/// The facts of all values, from one for each input of the graph. Errors name the node.
Facts evaluate(const Graph& graph, std::span<const Fact> inputs);

/// Whether a run has anything left to do for the node: an output that is neither known nor empty.
bool needs_step(const Node& node, const Facts& facts);

}  // namespace lamina
