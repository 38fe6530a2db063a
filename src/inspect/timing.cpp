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

class StepTimer final : public StepObserver {
 public:
  explicit StepTimer(std::vector<std::vector<double>>& samples) : samples_(samples) {}

  void before(const Step& /*step*/) override { start_ = Clock::now(); }

  void after(const Step& /*step*/) override {
    const double elapsed = milliseconds_since(start_);
    samples_.resize(std::max(samples_.size(), next_ + 1));
    samples_[next_++].push_back(elapsed);
  }

 private:
  std::vector<std::vector<double>>& samples_;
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
  for (int run = 0; run < std::min(runs, kMostStepRuns); ++run) {
    StepTimer timer(timings.steps);
    executable.run(inputs, {.observer = &timer});
  }
  return timings;
}

double percentile(std::vector<double> samples, int percent) {
  std::ranges::sort(samples);
  return samples[std::max<int64_t>(divide_up(std::ssize(samples) * percent, 100) - 1, 0)];
}

}  // namespace lamina
