// Which taps of a window fall where.
#pragma once

#include <algorithm>

#include "ops/geometry.h"

namespace lamina::cpu {

struct TapRange {
  int64_t count() const { return std::max<int64_t>(end - begin, 0); }

  int64_t begin;
  int64_t end;
};

/// The taps of one output whose positions are in [low, high).
inline TapRange taps_within(const WindowAxis& axis, int64_t output, int64_t low, int64_t high) {
  const int64_t start = axis.position(output, 0);
  const bool ends_inside = axis.position(output, axis.kernel - 1) < high;
  return {start >= low ? 0 : divide_up(low - start, axis.dilation),
          ends_inside ? axis.kernel : divide_up(std::max<int64_t>(high - start, 0), axis.dilation)};
}

/// How many are in the input or its padding, as opposed to what ceil_mode adds beyond.
inline int64_t padded_taps(const WindowAxis& axis, int64_t output) {
  return taps_within(axis, output, -axis.pad_begin, axis.input + axis.pad_end).count();
}

}  // namespace lamina::cpu
