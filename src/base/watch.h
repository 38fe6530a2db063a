// Stopping a call that is under way.
//
// Long work may be anywhere: in a kernel, in folding a constant, in the oracle. So what can stop it
// is known to the thread, like its floating-point mode, rather than passed to every function.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <optional>

#include "base/allowance.h"
#include "base/error.h"

namespace lamina {

/// What stops one call, beside its session's `interrupt`.
struct Stops {
  std::optional<std::chrono::duration<double>> timeout;
  const std::atomic<bool>* cancelled = nullptr;
};

/// Becomes `Cancelled` as it leaves the library. It is no `Error`, which code on the way may take
/// for a fault of the model's.
struct Interruption : std::runtime_error {
  using runtime_error::runtime_error;
};

/// While it lives, this thread works for one call of one session. It allocates nothing.
class Watch {
 public:
  Watch(const std::shared_ptr<Allowance>& allowance, const Stops& stops);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  /// Null outside a call, and during a pause.
  static Watch* current();

  const std::shared_ptr<Allowance>& allowance() const { return allowance_; }

  /// Never throws. Once true, it stays so.
  bool should_stop();

  /// While it lives, the thread has no watch: for code that must not throw, or is not ours.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

    /// Of the watch that waits.
    bool should_stop() const { return paused_ != nullptr && paused_->should_stop(); }

   private:
    Watch* paused_;
  };

 private:
  friend void check_stop();
  friend void note_work(std::int64_t operations);

  void look();

  const std::shared_ptr<Allowance>& allowance_;
  const std::atomic<bool>* cancelled_;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  std::int64_t last_asked_ms_;
  std::uint64_t callers_float_mode_;
  std::int64_t operations_ = 0;
  std::exception_ptr reason_;
  Watch* outer_;
};

/// Throws if the call that this thread works for is to stop.
void check_stop();

/// The same for plain loops, cheaply: it looks only when the operations have added up.
void note_work(std::int64_t operations);

/// Does the work of a public function under a watch.
template <class Work>
decltype(auto) watched(const std::shared_ptr<Allowance>& allowance, const Work& work,
                       const Stops& stops = {}) {
  try {
    const Watch watch(allowance, stops);
    return reporting_exhaustion(work);
  } catch (const Interruption& interruption) {
    throw Cancelled(interruption.what());
  }
}

}  // namespace lamina
