// A graph that is ready to run on inputs of any size.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/context.h"
#include "runtime/planner.h"

namespace lamina {

/// Any number of threads may use it at once. Inputs come in the graph's order.
class Executable {
 public:
  /// The graph's operators are bound.
  Executable(const Graph& graph, Target target);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Target& target() const { return target_; }

  /// The outputs own their memory.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunControl& control = {}) const;

  /// The plans that a run on these inputs goes through. Runs as much as it takes to know them.
  std::vector<std::shared_ptr<const Plan>> plans(std::span<const Tensor> inputs) const;

  /// The one plan for inputs of these types, or null if a shape depends on data.
  std::shared_ptr<const Plan> fixed_plan(std::span<const TensorType> inputs) const;

 private:
  /// Given the plan and the inputs of each segment in turn, gives its outputs.
  using SegmentRunner =
      FunctionRef<std::vector<Tensor>(const std::shared_ptr<const Plan>&, std::span<const Tensor>)>;

  std::vector<Tensor> walk(std::span<const Tensor> inputs, SegmentRunner run_segment) const;
  std::vector<Tensor> execute(const Plan& plan, std::span<const Tensor> inputs,
                              const RunControl& control) const;

  const Target target_;
  const std::size_t value_count_;
  mutable std::deque<Planner> planners_;

  mutable std::mutex mutex_;
  mutable std::vector<Context> idle_contexts_;
};

}  // namespace lamina
