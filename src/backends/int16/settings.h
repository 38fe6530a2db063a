// What a session tells its int16 backend.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lamina::int16 {

using NumbersByName = std::map<std::string, double, std::less<>>;

/// The numbers are those of `Scales`, and have been checked.
struct Settings {
  NumbersByName input_scales;
  NumbersByName ranges;
  double headroom = 0;
  double pwl_error = 0;
  std::function<void(std::string_view)> warn;
};

}  // namespace lamina::int16
