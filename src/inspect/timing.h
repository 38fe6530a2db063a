// Timing runs and their steps.
#pragma once

#include <span>
#include <vector>

#include "runtime/executable.h"

namespace lamina {

/// Samples in milliseconds.
struct Timings {
  std::vector<double> runs;
  std::vector<std::shared_ptr<const Plan>> plans;
  /// For the steps of all those plans, in order.
  std::vector<std::vector<double>> steps;
};

/// Throws `InvalidInput` unless there is at least one run.
Timings time_runs(const Executable& executable, std::span<const Tensor> inputs, int warmup,
                  int runs);

/// The smallest sample that at least `percent` of them do not exceed.
double percentile(std::vector<double> samples, int percent);

}  // namespace lamina
