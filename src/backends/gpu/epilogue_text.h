// An epilogue as a kernel's text.
#pragma once

#include "backends/gpu/call.h"

namespace lamina::gpu {

struct EpilogueText {
  /// The macro EMIT, and the function of one lane that it calls.
  std::string text;
  /// For the parameter `immediates`. Layers that differ only in these share a kernel.
  std::vector<float> numbers;
};

EpilogueText write_epilogue(const Tail& tail);

}  // namespace lamina::gpu
