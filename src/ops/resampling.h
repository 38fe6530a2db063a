// Where Resize reads along one axis, and with what weights.
#pragma once

#include "ops/resize.h"

namespace lamina {

struct ResizedAxis {
  double scale() const { return numerator / denominator; }

  int64_t input = 0;
  int64_t output = 0;
  /// The scale is kept as a fraction, so that a position half-way between two cells is exact.
  double numerator = 1;
  double denominator = 1;
  /// The scale came as a float32, which may stand for a number such as 0.7 or a third.
  bool scale_is_rounded = false;
  /// The region to crop, as fractions of the input.
  double start = 0;
  double end = 1;
};

/// Rounds away the error that a float32 scale brings to a product or quotient, so that 10 times 0.7
/// is 7 and not just below it.
double at_scale_precision(double value);

/// The weight of a cell at that distance from a position.
double linear_filter(double distance);

/// The same by Keys's cubic convolution, with his coefficient a.
double cubic_filter(double distance, double a);

int64_t tap_count(const Resize& resize, const ResizedAxis& axis);

Resampling resampling_of(const Resize& resize, const ResizedAxis& axis);

}  // namespace lamina
