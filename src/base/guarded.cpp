#include "base/guarded.h"

#include "base/os.h"
#include "base/watch.h"
#include "lamina/error.h"

namespace lamina {
namespace {

/// Both change only in a child that still has one thread.
unsigned forks_so_far = 0;
std::mutex adoption;

void count_fork() {
  ++forks_so_far;
  std::construct_at(&adoption);
}

}  // namespace

Guard::Guard() : generation_(forks_so_far) {
  static std::once_flag registered;
  std::call_once(registered, os::after_fork, count_fork);
}

void Guard::adopt(FunctionRef<void()> abandon) {
  if (generation_.load(std::memory_order_acquire) == forks_so_far) {
    return;
  }
  const std::lock_guard one_at_a_time(adoption);
  if (generation_ == forks_so_far) {
    return;
  }
  // No thread of this process has got past here, so a holder is one of the parent's.
  if (mutex_.try_lock()) {
    mutex_.unlock();
  } else {
    std::construct_at(&mutex_);
    holder_ = std::thread::id();
    abandon();
  }
  generation_ = forks_so_far;
}

void Guard::lock() {
  if (holder_.load(std::memory_order_relaxed) == std::this_thread::get_id()) {
    throw Error("a session cannot be used by a callback or a signal handler while it is planning");
  }
  // Another thread's planning may take seconds.
  constexpr std::chrono::milliseconds kPatience(10);
  while (!mutex_.try_lock() &&
         !mutex_.try_lock_until(std::chrono::system_clock::now() + kPatience)) {
    check_stop();
  }
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

void Guard::unlock() {
  holder_.store({}, std::memory_order_relaxed);
  mutex_.unlock();
}

}  // namespace lamina
