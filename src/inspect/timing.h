// Timing runs and their steps.
#pragma once

#include <span>
#include <vector>

#include "inspect/steps.h"
#include "inspect/workload.h"
#include "lamina/session.h"

namespace lamina {

/// A step inside a loop gets the sum of its trips.
struct StepTiming {
  /// Milliseconds, for each watched run that came to it.
  std::vector<double> samples;
  // The rest are sums over those runs.
  int64_t calls = 0;
  double flops = 0;
  /// What the kernel really does of them.
  double operations = 0;
  Traffic traffic;
  int64_t saturations = 0;
};

/// A step or a run as it happened, in nanoseconds since the first watched run began.
struct TimedSpan {
  /// The number of the step, or of the run.
  std::size_t number = 0;
  int64_t start = 0;
  int64_t end = 0;
};

struct Timings {
  /// Milliseconds, for each run that nothing watched.
  std::vector<double> runs;
  Plans plans;
  /// For the steps of all those plans, in order.
  std::vector<StepTiming> steps;
  /// The first few watched runs, if a trace was asked for.
  std::vector<TimedSpan> traced_runs;
  std::vector<TimedSpan> traced_steps;
  /// Whether a device timed its steps itself. Otherwise each includes a submission and a wait.
  bool has_device_timer = false;
};

/// Whole runs are timed with nothing watching them; steps are timed in runs of their own.
/// Throws `InvalidInput` unless there is at least one run.
Timings time_runs(const Model& model, const Workload& workload, const ProfileOptions& options);

/// The smallest sample that at least `percent` of them do not exceed.
double percentile(std::vector<double> samples, int percent);

}  // namespace lamina
