// Fetches a large input ahead of the tasks that read it. The processor's own prefetching looks too
// short a way, and only while it is being read.
#pragma once

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

/// It takes the tasks to go through the input at an even pace.
class InputLookahead {
 public:
  InputLookahead() = default;

  /// For `items` that together read the pixels, each up to `lead` pixels beyond its even share.
  InputLookahead(const Processor& processor, const Pixels& input, int64_t element_bytes,
                 int64_t pixels, int64_t lead, int64_t items)
      : address_(input.address),
        bytes_(pixels * input.stride * element_bytes),
        lead_(lead * input.stride * element_bytes),
        // A smaller one is still in cache.
        pace_(bytes_ > processor.level2_bytes / 2
                  ? static_cast<double>(bytes_) / static_cast<double>(items)
                  : 0) {}

  /// What as many items after these will read.
  std::span<const std::byte> after(const Frame& frame, Range items) const {
    if (pace_ == 0) {
      return {};
    }
    const auto reached = [&](int64_t item) {
      const auto offset = static_cast<int64_t>(pace_ * static_cast<double>(item));
      return frame.at<const std::byte>(address_) + std::min(offset + lead_, bytes_);
    };
    return {reached(items.end()), reached(items.end() + items.count)};
  }

 private:
  Address address_;
  int64_t bytes_ = 0;
  int64_t lead_ = 0;
  double pace_ = 0;
};

/// The pixels that some lines of outputs read beyond the start of their own lines of the input.
inline int64_t lead_of(const Geometry& geometry, int64_t lines) {
  const WindowAxis& height = geometry.height();
  const int64_t last = height.position(lines - 1, height.kernel - 1);
  return height.input > 1 && last > 0 ? (last + 1) * geometry.width().input : 0;
}

}  // namespace lamina::cpu
