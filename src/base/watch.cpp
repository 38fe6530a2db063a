#include "base/watch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/os.h"

namespace lamina {
namespace {

/// Too soon for a person to notice, and rare enough for a callback that must wait for a lock.
constexpr std::int64_t kInterruptIntervalMs = 50;

/// Some tens of microseconds of a plain loop.
constexpr std::int64_t kOperationsPerLook = 1 << 16;

thread_local Watch* threads_watch = nullptr;

std::chrono::steady_clock::time_point deadline_after(std::chrono::duration<double> timeout) {
  if (std::isnan(timeout.count()) || timeout.count() < 0) {
    fail<InvalidInput>("a timeout must be zero or more seconds, not {}", timeout.count());
  }
  const std::chrono::duration<double> forever = std::chrono::years(100);
  return std::chrono::steady_clock::now() +
         std::chrono::ceil<std::chrono::nanoseconds>(std::min(timeout, forever));
}

}  // namespace

Watch::Watch(const std::shared_ptr<Allowance>& allowance, const Stops& stops)
    : allowance_(allowance),
      cancelled_(stops.cancelled),
      deadline_(stops.timeout ? std::optional(deadline_after(*stops.timeout)) : std::nullopt),
      last_asked_ms_(allowance->interrupt ? os::coarse_milliseconds() : 0),
      callers_float_mode_(os::FloatMode::current()),
      outer_(std::exchange(threads_watch, this)) {}

Watch::~Watch() {
  threads_watch = outer_;
}

Watch* Watch::current() {
  return threads_watch;
}

void Watch::look() {
  if (cancelled_ != nullptr && cancelled_->load(std::memory_order_relaxed)) {
    throw Interruption("the run was cancelled");
  }
  if (deadline_ && std::chrono::steady_clock::now() >= *deadline_) {
    throw Interruption("the run took longer than its timeout");
  }
  if (allowance_->interrupt && os::coarse_milliseconds() - last_asked_ms_ >= kInterruptIntervalMs) {
    const Pause pause;
    const os::FloatMode mode(callers_float_mode_);
    if (allowance_->interrupt()) {
      throw Interruption("the call was interrupted");
    }
    last_asked_ms_ = os::coarse_milliseconds();
  }
}

bool Watch::should_stop() {
  if (reason_ == nullptr) {
    try {
      look();
    } catch (...) {
      reason_ = std::current_exception();
    }
  }
  return reason_ != nullptr;
}

Watch::Pause::Pause() : paused_(std::exchange(threads_watch, nullptr)) {}

Watch::Pause::~Pause() {
  threads_watch = paused_;
}

void check_stop() {
  if (Watch* watch = threads_watch; watch != nullptr && watch->should_stop()) {
    std::rethrow_exception(watch->reason_);
  }
}

void note_work(std::int64_t operations) {
  Watch* watch = threads_watch;
  if (watch == nullptr) {
    return;
  }
  watch->operations_ += operations + 1;
  if (watch->operations_ >= kOperationsPerLook) {
    watch->operations_ = 0;
    check_stop();
  }
}

}  // namespace lamina
