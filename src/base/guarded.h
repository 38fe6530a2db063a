// A cache behind a lock that survives `fork`.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "base/function_ref.h"

namespace lamina {

/// The part of `Guarded` that is the same for all types.
class Guard {
 public:
  Guard();

  /// Comes before any other use. In a forked child, it frees a lock that a thread of the parent
  /// held, and calls `abandon`.
  void adopt(FunctionRef<void()> abandon);

  /// Throws `Error` if this thread holds it, as when a callback uses the session that called it.
  /// While it waits, it may throw as `check_stop` does.
  void lock();
  void unlock();

 private:
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
  /// How many forks lie behind the process that it last served.
  std::atomic<unsigned> generation_;
};

/// A forked child has only the thread that forked. What another was changing then is half done, and
/// its lock would never be released, so the child starts with a new `Cache` and lets the old lie.
template <class Cache>
class Guarded {
 public:
  Guarded() = default;
  ~Guarded() { adopt(); }

  /// Holds the lock.
  class Access {
   public:
    explicit Access(const Guarded& owner) : owner_(owner) {
      owner.adopt();
      owner.guard_.lock();
    }
    ~Access() { owner_.guard_.unlock(); }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;

    Cache& operator*() const { return owner_.cache_; }
    Cache* operator->() const { return &owner_.cache_; }

   private:
    const Guarded& owner_;
  };

  Access lock() const { return Access(*this); }

 private:
  void adopt() const {
    guard_.adopt([&] { std::construct_at(&cache_); });
  }

  mutable Guard guard_;
  mutable Cache cache_;
};

}  // namespace lamina
