#include "inspect/timing.h"

#include <algorithm>

#include "base/error.h"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;

/// Enough for a steady median, without doubling the length of a long benchmark.
constexpr int kMostStepRuns = 25;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// A step inside a loop gets the sum of its trips.
class StepTimer final : public StepObserver {
 public:
  explicit StepTimer(Timings& timings) : timings_(timings) {}

  void start_run() {
    ++runs_;
    for (std::vector<double>& samples : timings_.steps) {
      samples.push_back(0);
    }
  }

  void enter(const std::shared_ptr<const Plan>& plan) override {
    next_ = 0;
    for (const std::shared_ptr<const Plan>& known : timings_.plans) {
      if (are_alike(*known, *plan)) {
        return;
      }
      next_ += known->steps.size();
    }
    timings_.plans.push_back(plan);
    timings_.steps.resize(next_ + plan->steps.size(), std::vector<double>(runs_));
  }

  void before(const Step& /*step*/) override { start_ = Clock::now(); }

  void after(const Step& /*step*/) override {
    timings_.steps[next_++].back() += milliseconds_since(start_);
  }

 private:
  Timings& timings_;
  size_t runs_ = 0;
  size_t next_ = 0;
  Clock::time_point start_;
};

}  // namespace

Timings time_runs(const Executable& executable, std::span<const Tensor> inputs, int warmup,
                  int runs) {
  if (runs < 1 || warmup < 0) {
    fail<InvalidInput>("runs must be at least 1 and warmup at least 0, not {} and {}", runs,
                       warmup);
  }
  Timings timings;
  for (int run = -warmup; run < runs; ++run) {
    const Clock::time_point start = Clock::now();
    executable.run(inputs);
    if (run >= 0) {
      timings.runs.push_back(milliseconds_since(start));
    }
  }
  StepTimer timer(timings);
  for (int run = 0; run < std::min(runs, kMostStepRuns); ++run) {
    timer.start_run();
    executable.run(inputs, {.observer = &timer});
  }
  return timings;
}

double percentile(std::vector<double> samples, int percent) {
  std::ranges::sort(samples);
  return samples[std::max<int64_t>(divide_up(std::ssize(samples) * percent, 100) - 1, 0)];
}

}  // namespace lamina
