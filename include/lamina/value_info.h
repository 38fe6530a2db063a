// What is known of a model's input or output before it runs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lamina/tensor.h"

namespace lamina {

/// An axis has a fixed size, or a name such as "batch", or neither.
struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;
};

struct ValueInfo {
  std::string name;
  DType dtype = DType::undefined;
  /// Absent if not even the number of axes is known.
  std::optional<std::vector<Dimension>> shape;
  /// It is a sequence of tensors of that type and shape.
  bool sequence = false;
  /// It may be empty: an input may be left out, and an output may be no tensor.
  bool optional = false;
};

}  // namespace lamina
