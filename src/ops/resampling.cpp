#include "ops/resampling.h"

#include <algorithm>
#include <cmath>

namespace lamina {
namespace {

using Coordinates = Resize::Coordinates;
using Mode = Resize::Mode;

bool is_identity(const ResizedAxis& axis) {
  return axis.output == axis.input && axis.scale() == 1 && axis.start == 0 && axis.end == 1;
}

/// Where in the input an output's cell lies.
double position_of(const Resize& resize, const ResizedAxis& axis, int64_t index) {
  const auto o = static_cast<double>(index);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const auto unscaled = [&](double value) {
    const double exact = value * axis.denominator / axis.numerator;
    return axis.scale_is_rounded && resize.mode == Mode::nearest ? at_scale_precision(exact)
                                                                 : exact;
  };
  switch (resize.coordinates) {
    case Coordinates::half_pixel:
      return unscaled(o + 0.5) - 0.5;
    case Coordinates::half_pixel_symmetric:
      return (input - unscaled(output)) / 2 + unscaled(o + 0.5) - 0.5;
    case Coordinates::pytorch_half_pixel:
      return output > 1 ? unscaled(o + 0.5) - 0.5 : 0;
    case Coordinates::align_corners:
      return output > 1 ? o * (input - 1) / (output - 1) : 0;
    case Coordinates::asymmetric:
      return unscaled(o);
    case Coordinates::tf_half_pixel_for_nn:
      return unscaled(o + 0.5);
    case Coordinates::tf_crop_and_resize:
      break;
  }
  const double span = (axis.end - axis.start) * (input - 1);
  return axis.start * (input - 1) + (output > 1 ? o * span / (output - 1) : span / 2);
}

double nearest(Resize::Rounding rounding, double position) {
  switch (rounding) {
    case Resize::Rounding::round_prefer_floor:
      return std::ceil(position - 0.5);
    case Resize::Rounding::round_prefer_ceil:
      return std::floor(position + 0.5);
    case Resize::Rounding::floor:
      return std::floor(position);
    case Resize::Rounding::ceil:
      break;
  }
  return std::ceil(position);
}

/// Antialiasing widens the filter by the inverse of this.
double filter_scale(const Resize& resize, const ResizedAxis& axis) {
  return resize.antialias ? std::min(axis.scale(), 1.0) : 1;
}

double filter(const Resize& resize, double distance) {
  return resize.mode == Mode::linear ? linear_filter(distance)
                                     : cubic_filter(distance, resize.cubic_coefficient);
}

void append_taps(const Resize& resize, const ResizedAxis& axis, double position,
                 Resampling& result) {
  const int64_t first = static_cast<int64_t>(std::floor(position)) - result.taps / 2 + 1;
  double sum = 0;
  for (int64_t index = first; index < first + result.taps; ++index) {
    const int64_t inside = std::clamp<int64_t>(index, 0, axis.input - 1);
    const double distance = (static_cast<double>(index) - position) * filter_scale(resize, axis);
    const double weight = resize.exclude_outside && inside != index ? 0 : filter(resize, distance);
    result.indices.push_back(inside);
    result.weights.push_back(weight);
    sum += weight;
  }
  for (double& weight : std::span(result.weights).last(result.taps)) {
    weight = sum == 0 ? 0 : weight / sum;
  }
}

}  // namespace

double at_scale_precision(double value) {
  // Beyond this, a float32 cannot tell a half from a whole.
  return std::abs(value) < 0x1p22 ? static_cast<float>(value) : value;
}

double linear_filter(double distance) {
  return std::max(1 - std::abs(distance), 0.0);
}

double cubic_filter(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) {
    return ((a + 2) * x - (a + 3)) * x * x + 1;
  }
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

int64_t tap_count(const Resize& resize, const ResizedAxis& axis) {
  if (resize.mode == Mode::nearest || is_identity(axis) || axis.output == 0) {
    return 1;
  }
  const double radius = resize.mode == Mode::linear ? 1 : 2;
  return 2 * static_cast<int64_t>(std::ceil(radius / filter_scale(resize, axis)));
}

Resampling resampling_of(const Resize& resize, const ResizedAxis& axis) {
  Resampling result{.taps = tap_count(resize, axis), .identity = is_identity(axis)};
  const auto last = static_cast<double>(axis.input - 1);
  for (int64_t o = 0; o < axis.output; ++o) {
    double position = result.identity ? static_cast<double>(o) : position_of(resize, axis, o);
    if (resize.coordinates == Coordinates::tf_crop_and_resize &&
        !(position >= 0 && position <= last)) {
      result.outside.resize(axis.output);
      result.outside[o] = true;
      position = 0;
    }
    if (result.taps == 1) {
      const double index = std::clamp(nearest(resize.rounding, position), 0.0, last);
      result.indices.push_back(static_cast<int64_t>(index));
      result.weights.push_back(1);
    } else {
      append_taps(resize, axis, position, result);
    }
  }
  return result;
}

}  // namespace lamina
