#include "inspect/timing.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;

/// Enough for a steady median, without doubling the length of a long benchmark.
constexpr int kMostStepRuns = 25;
constexpr std::size_t kMostTracedRuns = 5;
/// A long loop's trace ends here, at some 50 MB.
constexpr std::size_t kMostTracedSteps = 100'000;

double milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

class StepTimer final : public StepObserver {
 public:
  StepTimer(const Model& model, Timings& timings, bool trace)
      : model_(model), timings_(timings), trace_(trace) {}

  void watch(const Workload& workload) {
    ++run_;
    const bool traces_run = is_tracing();
    const Clock::time_point start = Clock::now();
    workload.run(this);
    if (traces_run) {
      timings_.traced_runs.push_back(span(run_, start, Clock::now()));
    }
  }

  void enter(const std::shared_ptr<const Plan>& plan) override {
    plan_ = plan;
    next_ = 0;
    for (const std::shared_ptr<const Plan>& known : timings_.plans) {
      if (are_alike(*known, *plan)) {
        return;
      }
      next_ += known->steps.size();
    }
    timings_.plans.push_back(plan);
    timings_.steps.resize(next_ + plan->steps.size());
    latest_runs_.resize(timings_.steps.size());
  }

  void before(const Step& /*step*/) override { start_ = Clock::now(); }

  void timed(double milliseconds) override {
    device_time_ = milliseconds;
    timings_.has_device_timer = true;
  }

  void saturated(int64_t count) override { timings_.steps[next_].saturations += count; }

  void after(const Step& step) override {
    const Clock::time_point end = Clock::now();
    if (is_tracing()) {
      timings_.traced_steps.push_back(span(next_, start_, end));
    }
    StepTiming& timing = timings_.steps[next_];
    if (std::exchange(latest_runs_[next_++], run_) != run_) {
      timing.samples.push_back(0);
    }
    timing.samples.back() += std::exchange(device_time_, {}).value_or(milliseconds(end - start_));
    // The trips of a loop may differ in size.
    const Traffic traffic = traffic_of(model_, *plan_, step);
    ++timing.calls;
    timing.flops += step.flops;
    timing.operations += step.flops / step.saving;
    timing.traffic.tensors += traffic.tensors;
    timing.traffic.weights += traffic.weights;
  }

 private:
  bool is_tracing() const {
    return trace_ && run_ <= kMostTracedRuns && timings_.traced_steps.size() < kMostTracedSteps;
  }

  TimedSpan span(size_t number, Clock::time_point start, Clock::time_point end) const {
    using std::chrono::nanoseconds;
    return {number, (start - origin_) / nanoseconds(1), (end - origin_) / nanoseconds(1)};
  }

  const Model& model_;
  Timings& timings_;
  const bool trace_;
  const Clock::time_point origin_ = Clock::now();
  /// Counted from 1.
  size_t run_ = 0;
  /// For each step, the last run that came to it.
  std::vector<size_t> latest_runs_;
  std::shared_ptr<const Plan> plan_;
  size_t next_ = 0;
  Clock::time_point start_;
  std::optional<double> device_time_;
};

}  // namespace

Timings time_runs(const Model& model, const Workload& workload, const ProfileOptions& options) {
  if (options.runs < 1 || options.warmup < 0) {
    fail<InvalidInput>("runs must be at least 1 and warmup at least 0, not {} and {}", options.runs,
                       options.warmup);
  }
  Timings timings;
  for (int run = -options.warmup; run < options.runs; ++run) {
    const Clock::time_point start = Clock::now();
    workload.run(nullptr);
    if (run >= 0) {
      timings.runs.push_back(milliseconds(Clock::now() - start));
    }
  }
  StepTimer timer(model, timings, options.trace);
  for (int run = 0; run < std::min(options.runs, kMostStepRuns); ++run) {
    timer.watch(workload);
  }
  return timings;
}

double percentile(std::vector<double> samples, int percent) {
  std::ranges::sort(samples);
  return samples[std::max<int64_t>(divide_up(std::ssize(samples) * percent, 100) - 1, 0)];
}

}  // namespace lamina
