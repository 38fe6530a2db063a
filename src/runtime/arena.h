// Lays a plan's temporary buffers out in one block of memory.
#pragma once

#include <limits>

#include "runtime/plan.h"

namespace lamina {

/// Hands out ranges of an endless space.
class FirstFit {
 public:
  /// The start of the lowest gap that fits, which keeps a run in the few addresses that are already
  /// in cache.
  int64_t take(int64_t size);
  void give_back(int64_t start, int64_t size);

 private:
  /// The start and end of each, in order. They are few, even where the ranges in use are many.
  std::vector<std::pair<int64_t, int64_t>> gaps_ = {{0, std::numeric_limits<int64_t>::max()}};
};

/// Sets the position of each arena buffer, and the plan's `arena_bytes`. A buffer lives from the
/// first step that touches it to the last, and two share memory only if their lives do not meet.
///
/// A device's arena is a list of blocks, each of which holds one buffer at a time. So it is not
/// bound by the largest buffer that the device allows, and no kernel needs an aligned offset.
void lay_out_arena(Plan& plan);

}  // namespace lamina
