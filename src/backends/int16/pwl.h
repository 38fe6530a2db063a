// A piecewise-linear function from 32 bits to 16.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "backends/int16/arithmetic.h"

namespace lamina::int16 {

/// From x0 on: y = clamp16(y0 + floor((x - x0) slope / 2^shift)).
struct PwlSegment {
  /// Before the clamp.
  int64_t at(int64_t x) const { return y0 + (((x - x0) * slope) >> shift); }

  int32_t x0 = std::numeric_limits<int32_t>::min();
  int16_t y0 = 0;
  int16_t slope = 0;
  /// 8, 16, 24 or 32.
  int shift = 8;
};

class Pwl {
 public:
  static constexpr int kMostSegments = 128;

  /// The segments as vector kernels look them up. The last one fills the rest.
  struct Table {
    /// The least power of two that is no less than the count of segments.
    int size = 1;
    alignas(64) std::array<int32_t, kMostSegments> starts{};
    /// y0 in the lower half, the slope in the upper.
    alignas(64) std::array<int32_t, kMostSegments> lines{};
    alignas(64) std::array<int32_t, kMostSegments> shifts{};
  };

  /// The segments are in order, and the first starts at the least int32.
  explicit Pwl(std::vector<PwlSegment> segments);

  /// The definition.
  int16_t operator()(int32_t x, int64_t& clamps) const;

  const std::vector<PwlSegment>& segments() const { return segments_; }
  const Table& table() const { return table_; }

  /// Of the function that it stands for.
  std::string name;
  /// The largest found, rounding included, as a share of the function's range.
  double error = 0;

 private:
  std::vector<PwlSegment> segments_;
  Table table_;
};

}  // namespace lamina::int16
