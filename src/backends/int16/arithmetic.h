// The two ways in which a number loses bits. Both count what does not fit.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace lamina::int16 {

using std::int16_t;
using std::int32_t;
using std::int64_t;

template <class T>
inline T clamp_to(int64_t value, int64_t& clamps) {
  const int64_t kept =
      std::clamp<int64_t>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  clamps += kept != value ? 1 : 0;
  return static_cast<T>(kept);
}

/// Halves go away from zero. NaN gives zero, and counts as a clamp.
template <class T>
inline T round_to(double value, int64_t& clamps) {
  if (std::isnan(value)) {
    ++clamps;
    return 0;
  }
  // Adding a whole half would carry the number just below one half up to one.
  constexpr double kNearlyHalf = 0x1.fffffffffffffp-2;
  const double bounded = std::clamp(value, -0x1p40, 0x1p40);
  return clamp_to<T>(static_cast<int64_t>(bounded + std::copysign(kNearlyHalf, value)), clamps);
}

}  // namespace lamina::int16
