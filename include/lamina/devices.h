// What this build of Lamina is, and what it can run on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lamina/export.h"

namespace lamina {

struct Device {
  std::string backend;
  std::string name;
  bool available = false;
  /// Why it is not available; empty if it is.
  std::string reason;
  /// For `Options::device`.
  int index = 0;
  /// It renders on the processor: good for checking values, and far slower than the cpu backend.
  bool software = false;
};

LAMINA_API std::vector<Device> devices();

/// Such as "0.1.0".
LAMINA_API std::string_view version();

}  // namespace lamina
