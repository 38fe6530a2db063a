// Running a plan.
#pragma once

#include "base/function_ref.h"
#include "base/guarded.h"
#include "ops/facts.h"
#include "runtime/accelerator.h"
#include "runtime/plan.h"

namespace lamina {

/// Sees each step of a run, for the tools that inspect one.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  /// The steps that follow are this plan's. A loop enters one many times.
  virtual void enter(const std::shared_ptr<const Plan>& plan) = 0;
  virtual void before(const Step& step) = 0;
  virtual void after(const Step& step) = 0;
  /// Comes before `after` if a device has timed the step itself.
  virtual void timed(double /*milliseconds*/) {}
  /// Comes before `after` if the step clamped values.
  virtual void saturated(int64_t /*count*/) {}

  // The rest is for an observer of values.

  /// Gives a dense copy of one of a step's values.
  using Reader = FunctionRef<Tensor(const Binding&)>;

  /// A run of the model, or a trip of a loop's body, starts on these inputs. Runs nest.
  virtual void start(const Graph& /*original*/, std::span<const ValueId> /*ids*/,
                     std::span<const Tensor> /*inputs*/) {}
  virtual void finish() {}
  /// Follows `after` for each step of a plan.
  virtual void see(const Step& /*step*/, Reader /*read*/) {}
  /// The results of a node that ran between plans, by the values of its plan's graph.
  virtual void learn(const std::shared_ptr<const Plan>& /*plan*/, const Facts& /*facts*/) {}
};

class Context;

struct RunControl {
  StepObserver* observer = nullptr;
  /// The memory to run in, if not any idle context's.
  Context* context = nullptr;
  /// For a graph that is one plan: for each output, the caller's memory on the device, or no
  /// tensor. An output that stays there is computed into it, and is then that very tensor.
  std::span<const Tensor> homes;
  /// Inside a loop: the trips so far of the outermost one and all within it.
  int64_t* trips = nullptr;
};

/// The memory of one run at a time. It serves any plan, and grows to the largest.
class Context {
 public:
  /// After this, running the plan allocates nothing.
  void reserve(const Plan& plan);

  /// Inputs and outputs are dense, and no output overlaps an input or another output.
  void execute(const Plan& plan, std::span<const void* const> inputs,
               std::span<void* const> outputs, const RunControl& control = {},
               Residence residence = {});

 private:
  void run_steps(const Plan& plan, const Frame& frame, const RunControl& control) const;

  std::unique_ptr<DeviceContext> device_;
  std::shared_ptr<void> memory_;
  int64_t capacity_ = 0;
  std::vector<std::byte*> buffers_;
};

/// The contexts that no run is using. Any number of threads may use it at once.
class IdleContexts {
 public:
  /// Calls `run` with one of them, or a new one. It is kept unless `run` throws.
  void lend(FunctionRef<void(Context&)> run) const;

 private:
  Guarded<std::vector<Context>> contexts_;
};

}  // namespace lamina
