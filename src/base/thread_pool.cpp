#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/os.h"

namespace lamina {
namespace {

/// Waking a sleeping thread takes tens of microseconds, as long as a small step. This outlasts the
/// gaps between steps and between runs in a loop, and an idle process is soon truly idle.
constexpr std::chrono::microseconds kSpinTime{500};

/// Pure spinning collapses when threads outnumber cores, so the spinner offers its core this often.
constexpr int kPausesPerYield = 128;

/// Gives true once `done` does, or false after one round of pauses.
template <class Condition>
bool spin_briefly(const Condition& done) {
  for (int pause = 0; pause < kPausesPerYield; ++pause) {
    if (done()) {
      return true;
    }
    os::relax();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

class Team::Worker {
 public:
  bool try_borrow() { return !borrowed_.exchange(true, std::memory_order_acquire); }
  void give_back() { borrowed_.store(false, std::memory_order_release); }

  void post(Team* team, int thread) {
    team_ = team;
    thread_ = thread;
    state_ = State::posted;
    if (sleeping_) {
      const std::lock_guard lock(mutex_);
      wake_.notify_one();
    }
  }

  /// Takes the job back if the worker has not started on it, so that a run never waits for a
  /// thread that the system has not scheduled. Otherwise waits for its last task.
  void finish() {
    State expected = State::posted;
    if (!state_.compare_exchange_strong(expected, State::idle)) {
      while (!spin_briefly([&] { return state_ == State::idle; })) {
      }
    }
  }

  [[noreturn]] void serve() {
    const os::FlushDenormals flush;
    for (;;) {
      wait_for_job();
      State expected = State::posted;
      if (state_.compare_exchange_strong(expected, State::working)) {
        team_->work(thread_, Watch::Pause());
        state_.store(State::idle, std::memory_order_release);
      }
    }
  }

  Stretch stretch;

 private:
  enum class State { idle, posted, working };

  void wait_for_job() {
    const auto posted = [&] { return state_ == State::posted; };
    const auto start = std::chrono::steady_clock::now();
    while (!spin_briefly(posted)) {
      if (std::chrono::steady_clock::now() - start > kSpinTime) {
        // Any wake-up leads back to spinning: the job may be gone, but the next is near.
        std::unique_lock lock(mutex_);
        sleeping_ = true;
        if (!posted()) {
          wake_.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
        }
        sleeping_ = false;
        return;
      }
    }
  }

  std::atomic<State> state_ = State::idle;
  std::atomic<bool> sleeping_ = false;
  Team* team_ = nullptr;
  int thread_ = 0;
  std::atomic<bool> borrowed_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// Never destroyed, so that its threads need no joining while the process exits.
class Team::Pool {
 public:
  static Pool& instance() {
    static Pool* pool = [] {
      // A forked child has none of the threads, and starts over.
      os::after_fork([] { pool = std::make_unique<Pool>().release(); });
      return std::make_unique<Pool>().release();
    }();
    return *pool;
  }

  /// Gives the number of workers, which is less than asked if the system refuses a thread.
  int grow_to(int count) {
    if (size_ < count) {
      const std::lock_guard lock(mutex_);
      try {
        for (; size_ < count; ++size_) {
          workers_[size_] = std::make_unique<Worker>();
          std::thread(&Worker::serve, workers_[size_].get()).detach();
        }
      } catch (const std::system_error&) {
        return size_;
      }
    }
    return size_;
  }

  Worker& worker(int index) { return *workers_[index]; }

 private:
  std::mutex mutex_;
  std::atomic<int> size_ = 0;
  std::array<std::unique_ptr<Worker>, kMaxThreads> workers_;
};

Team::~Team() {
  for (int thread = 1; thread < size_; ++thread) {
    workers_[thread]->give_back();
  }
}

void Team::recruit() {
  Pool& pool = Pool::instance();
  const int count = pool.grow_to(limit_ - 1);
  for (int index = 0; index < count && size_ < limit_; ++index) {
    if (pool.worker(index).try_borrow()) {
      workers_[size_++] = &pool.worker(index);
    }
  }
}

Team::Stretch& Team::stretch(int thread) {
  return thread == 0 ? own_stretch_ : workers_[thread]->stretch;
}

void Team::parallel(std::int64_t count, Task task) {
  if (!share_out(count, task)) {
    check_stop();
  }
}

bool Team::share_out(std::int64_t count, Task task) {
  const Watch::Pause pause;
  if (size_ < std::min<std::int64_t>(count, limit_)) {
    recruit();
  }
  busy_threads_ = static_cast<int>(std::min<std::int64_t>(count, size_));
  if (busy_threads_ <= 1) {
    for (std::int64_t index = 0; index < count; ++index) {
      if (index > 0 && pause.should_stop()) {
        return false;
      }
      task(index, 0);
    }
    return true;
  }
  task_ = &task;
  for (int thread = 0; thread < busy_threads_; ++thread) {
    stretch(thread).next.store(count * thread / busy_threads_, std::memory_order_relaxed);
    stretch(thread).end = count * (thread + 1) / busy_threads_;
  }
  for (int thread = 1; thread < busy_threads_; ++thread) {
    workers_[thread]->post(this, thread);
  }
  const bool is_whole = work(0, pause);
  for (int thread = 1; thread < busy_threads_; ++thread) {
    workers_[thread]->finish();
  }
  return is_whole;
}

bool Team::work(int thread, const Watch::Pause& pause) {
  for (int turn = 0; turn < busy_threads_; ++turn) {
    Stretch& source = stretch((thread + turn) % busy_threads_);
    while (source.next.load(std::memory_order_relaxed) < source.end) {
      if (pause.should_stop()) {
        for (int other = 0; other < busy_threads_; ++other) {
          stretch(other).next.store(stretch(other).end, std::memory_order_relaxed);
        }
        return false;
      }
      const std::int64_t index = source.next.fetch_add(1, std::memory_order_relaxed);
      if (index < source.end) {
        (*task_)(index, thread);
      }
    }
  }
  return true;
}

}  // namespace lamina
