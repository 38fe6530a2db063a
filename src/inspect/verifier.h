// Watches a run, and checks the values of each step as they appear.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "inspect/judgement.h"
#include "runtime/context.h"

namespace lamina {

/// Of a step in a loop: the worst of its trips.
struct Finding {
  Judgement judgement;
  /// Against a run of the reference from the model's inputs, or in a loop from the trip's.
  double accumulated_error = 0;
  bool has_non_finite = false;
  /// Its values are none of the file's, so they have no accumulated error.
  bool is_inside_node = false;
};

class Verifier final : public StepObserver {
 public:
  struct Fault {
    std::size_t step;
    const Graph* graph;
    Derivation derivation;
    /// None for a copy that the engine added.
    std::vector<ValueId> outputs;
  };

  /// `precision` is the type in which the steps keep float32 values.
  Verifier(std::optional<double> tolerance, DType precision, int threads)
      : tolerance_(tolerance), precision_(precision), threads_(threads) {}

  void start(const Graph& original, std::span<const ValueId> ids,
             std::span<const Tensor> inputs) override;
  void finish() override;
  void enter(const std::shared_ptr<const Plan>& plan) override;
  void before(const Step& /*step*/) override {}
  void after(const Step& /*step*/) override {}
  void see(const Step& step, Reader read) override;
  void learn(const std::shared_ptr<const Plan>& plan, const Facts& facts) override;

  /// Once the run is over: checks what the caller got.
  Finding examine_output(std::size_t index, const Tensor& output);

  std::vector<std::shared_ptr<const Plan>> plans;
  /// For the steps of all those plans, in order.
  std::vector<Finding> findings;
  /// The first in time, which in a loop may not be the first in that order.
  std::optional<Fault> first_fault;
  std::optional<std::size_t> first_non_finite;

 private:
  /// A run of the model, or a trip of a loop.
  struct Level {
    explicit Level(const Graph& original) : local(original), pure(original) {}

    /// Holds what the steps gave.
    Oracle local;
    /// Holds what it derived itself.
    Oracle pure;
    std::map<ValueId, double> accumulated;
  };

  /// What an integer program was lowered from.
  struct Floats {
    explicit Floats(const Graph& integers) : graph(integers.in_floats()), oracle(graph) {}

    const Graph graph;
    Oracle oracle;
  };

  Finding examine_inside_node(const Step& step, Reader read);
  Finding examine_copy(const Step& step, Reader read);
  Finding examine(const Results& results, bool is_judged);
  void record(std::size_t step, Finding finding, const Results& results);

  std::optional<double> tolerance_;
  DType precision_;
  int threads_;
  std::deque<Level> levels_;
  std::shared_ptr<const Plan> plan_;
  std::map<std::shared_ptr<const Graph>, Floats> floats_;
  std::size_t next_step_ = 0;
  /// The step that computed each of the plan's values that the file does not have.
  std::map<ValueId, std::size_t> unchecked_writers_;
};

}  // namespace lamina
