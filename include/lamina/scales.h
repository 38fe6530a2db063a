// What the int16 backend needs to know of a model's numbers.
#pragma once

#include <string>
#include <string_view>

#include "lamina/named.h"

namespace lamina {

/// A tensor of scale S holds the real number r as the integer nearest to r S.
struct Scales {
  /// From the content of a `scales.json`. Throws `InvalidInput`.
  LAMINA_API static Scales from_json(std::string_view text);
  LAMINA_API std::string to_json() const;

  /// The scale of each float32 input. One that is state may be left out.
  Named<double> inputs;
  /// From calibration: the largest magnitude that each tensor took.
  Named<double> ranges;
  /// From calibration: tells its model's file from any other.
  std::string model;
  /// A tensor can hold at least this many times its range.
  double headroom = 2;
  /// The error allowed to an activation, as a share of its range.
  double pwl_error = 0.0005;
};

}  // namespace lamina
