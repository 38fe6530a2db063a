// The steps of a run, as every report lists them.
#pragma once

#include <memory>
#include <vector>

#include "inspect/json.h"
#include "runtime/plan.h"

namespace lamina {

/// Those that a run goes through, each once. Reports number their steps in one sequence.
using Plans = std::vector<std::shared_ptr<const Plan>>;

/// An object for each step, in order. Only integer steps have weights to show.
Json describe_steps(const Model& model, const Plans& plans, bool with_weights = false);

/// What a step has to read and write, counting each element once.
struct Traffic {
  int64_t total() const { return tensors + weights; }

  int64_t tensors = 0;
  /// Constants, as the kernel reads them.
  int64_t weights = 0;
};

Traffic traffic_of(const Model& model, const Plan& plan, const Step& step);

/// The largest arena, with its scratch.
int64_t working_bytes(const Plans& plans);

/// The memory that a run touches: the arena, inputs, outputs and weights as the kernels read them.
int64_t peak_bytes(const Plans& plans);

}  // namespace lamina
