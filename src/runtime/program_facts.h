// The facts of a program's values, brought from one size of its inputs to the next.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "ops/facts.h"

namespace lamina {

/// Runs only the shape rules whose inputs have changed.
class ProgramFacts {
 public:
  ProgramFacts(std::shared_ptr<const Graph> graph, std::span<const Fact> inputs);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  const Facts& all() const { return facts_; }

  bool has_inputs(std::span<const Fact> inputs) const;

  /// Since the last `settle`.
  bool has_changed(ValueId id) const { return id != kNoValue && changed_[id] != 0; }
  /// Whether anything that it reads has.
  bool has_changed(const Node& node) const;

  /// Gives false as soon as `accept` refuses a value that has changed. After that, or an error, the
  /// facts hold nothing until an update succeeds.
  bool update(std::span<const Fact> inputs, FunctionRef<bool(ValueId)> accept);

  void settle();

 private:
  void reevaluate(const Node& node);

  std::shared_ptr<const Graph> graph_;
  Facts facts_;
  std::vector<std::uint8_t> changed_;
  /// What a node's outputs were before it is evaluated again.
  Facts earlier_;
};

}  // namespace lamina
