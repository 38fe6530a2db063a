// Finds the segments of a PWL.
#pragma once

#include <optional>

#include "backends/int16/curve.h"
#include "backends/int16/pwl.h"

namespace lamina::int16 {

struct PwlGoal {
  double input_scale = 1;
  double output_scale = 1;
  /// The largest error allowed, as a share of the range.
  double error = 0;
  /// The largest magnitude that the result is known to take. The range is no larger.
  std::optional<double> range;
};

/// Uses about the fewest segments that keep the error, or else gets as near as 128 do. Small
/// results are also held to ten times that share of themselves, and straight pieces to about a
/// step.
///
/// A result beyond 16 bits is clamped and counted. Where the function has no value, as a root has
/// none below zero, the nearest one stands in.
Pwl design_pwl(const Curve& curve, const PwlGoal& goal);

/// The nearest slope that a segment can have and that is no less, for a positive one.
double exact_slope_from(double slope);

}  // namespace lamina::int16
