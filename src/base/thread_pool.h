// The process's one pool of workers, which runs borrow from.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/function_ref.h"
#include "base/watch.h"

namespace lamina {

constexpr int kMaxThreads = 256;

/// The calling thread and the idle workers that it could borrow, for the length of one run.
/// It borrows them when it first has work to share, and allocates only if the pool must grow.
class Team {
 public:
  /// `thread` is below the team's limit, and no two tasks run at once with the same one.
  /// A task must not throw, and workers run it with denormals flushed.
  using Task = FunctionRef<void(std::int64_t task, int thread)>;

  explicit Team(int limit) : limit_(limit) {}
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  /// Runs tasks 0 to `count` - 1 and returns when all are done. Each thread starts on its own
  /// stretch of them, so it tends to read what it wrote in the step before, and then helps others.
  /// Between tasks, it may throw as `check_stop` does.
  void parallel(std::int64_t count, Task task);

 private:
  class Worker;
  class Pool;

  struct alignas(64) Stretch {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void recruit();
  Stretch& stretch(int thread);
  /// These give false if they left tasks undone, since the call is to stop.
  bool share_out(std::int64_t count, Task task);
  bool work(int thread, const Watch::Pause& pause);

  int limit_;
  int size_ = 1;
  int busy_threads_ = 0;
  const Task* task_ = nullptr;
  std::array<Worker*, kMaxThreads> workers_;
  Stretch own_stretch_;
};

}  // namespace lamina
