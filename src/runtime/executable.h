// A graph that is ready to run on inputs of any size.
#pragma once

#include <memory>

#include "runtime/context.h"
#include "runtime/interlude.h"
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

  /// For each output, whether it may stay on the device. Empty if none may.
  using Staying = std::vector<bool>;

  /// The outputs own their memory. An input may be on any device.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunControl& control = {},
                          const Staying& staying = {}) const;

  /// The same, but an output may share the memory of an input or a constant.
  std::vector<Tensor> run_sharing(std::span<const Tensor> inputs, const RunControl& control,
                                  const Staying& staying = {}) const;

  /// The plans that a run on these inputs goes through, those of a loop once. Runs as much as it
  /// takes to know them.
  std::vector<std::shared_ptr<const Plan>> plans(std::span<const Tensor> inputs) const;

  /// Whether the types of its inputs alone decide all that a run does.
  bool is_one_fixed_plan() const;

  /// The one plan for inputs of these types, or null if a shape depends on data.
  std::shared_ptr<const Plan> fixed_plan(std::span<const TensorType> inputs) const;

  /// Plans and packs the first segment, if inputs of these types say all that it needs.
  std::shared_ptr<const Plan> first_plan(std::span<const TensorType> inputs) const;

 private:
  /// A segment, and where its values lie in a run's table of tensors.
  struct Stage {
    std::unique_ptr<Planner> planner;
    std::unique_ptr<Interlude> interlude;
    std::vector<int> inputs;
    std::vector<int> outputs;
    /// Those that nothing later needs.
    std::vector<int> spent;
  };

  std::vector<Tensor> run_stages(std::span<const Tensor> inputs, const RunControl& control,
                                 const Staying& staying) const;
  Staying staying_after(const Stage& stage, const Staying& outputs) const;
  std::vector<Tensor> execute(Planner& planner, std::span<const Tensor> inputs,
                              const RunControl& control, const Staying& staying) const;

  const Target target_;
  /// For observers: the file's own graph, and the inputs as its values.
  const std::shared_ptr<const Graph> original_;
  std::vector<ValueId> original_inputs_;
  std::vector<Stage> stages_;
  /// Whether one plan takes the graph's inputs and gives its outputs.
  bool is_one_plan_ = false;
  /// The table as a run starts: the graph's inputs go first, and constant outputs are in place.
  std::vector<Tensor> table_;
  std::vector<int> outputs_;
  /// For each output, whether a plan computes it into memory of its own.
  std::vector<bool> fresh_;
  /// For each place in the table, whether a node between plans reads it, or a shape depends on it.
  std::vector<bool> host_reads_;

  IdleContexts idle_contexts_;
};

/// Whether two plans do the same steps, at whatever sizes.
bool are_alike(const Plan& a, const Plan& b);

}  // namespace lamina
