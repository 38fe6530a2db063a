// Cutting work into tasks for a team.
#pragma once

#include <algorithm>

#include "base/shape.h"
#include "base/thread_pool.h"

namespace lamina::cpu {

/// The values that a task of simple work should cover: a few microseconds' worth, against the
/// fraction of one that it takes to hand it to another core.
constexpr int64_t kTaskValues = 8192;

/// What a value counts as if it takes that many taps, so that a vast window makes no task too long
/// to stop.
constexpr int64_t window_weight(int64_t taps) {
  return std::max<int64_t>(taps / 64, 1);
}

struct Range {
  int64_t end() const { return first + count; }

  int64_t first = 0;
  int64_t count = 0;
};

/// [0, total) in pieces of equal size, but for a shorter last one.
class Pieces {
 public:
  Pieces() = default;

  /// Pieces of about `size` at most, evened out, and a multiple of `unit`.
  Pieces(int64_t total, int64_t size, int64_t unit = 1)
      : total_(total),
        size_(round_up(divide_up(total, divide_up(total, std::max<int64_t>(size, 1))), unit)),
        count_(divide_up(total, size_)) {}

  int64_t count() const { return count_; }
  int64_t size() const { return size_; }

  Range operator[](int64_t index) const {
    return {index * size_, std::min(size_, total_ - index * size_)};
  }

 private:
  int64_t total_ = 0;
  int64_t size_ = 1;
  int64_t count_ = 0;
};

/// Calls `work(item, thread)` for each item. Items of few values are grouped into one task.
template <class Work>
void for_each_item(Team& team, int64_t items, int64_t values_each, const Work& work) {
  const Pieces tasks(items, kTaskValues / std::max<int64_t>(values_each, 1));
  team.parallel(tasks.count(), [&](int64_t task, int thread) {
    for (int64_t item = tasks[task].first; item < tasks[task].end(); ++item) {
      work(item, thread);
    }
  });
}

}  // namespace lamina::cpu
