// An epilogue as a kernel's text.
#pragma once

#include "backends/gpu/call.h"

namespace lamina::gpu {

struct EpilogueText {
  /// The macro EMIT, and its parts for a kernel that has several quads under way: FIND_OPERANDS and
  /// LOAD_OPERANDS fill arrays of OPERANDS items, and FINISHED gives the quad to store.
  std::string text;
  /// For the parameter `immediates`. Layers that differ only in these share a kernel.
  std::vector<float> numbers;
};

EpilogueText write_epilogue(const Tail& tail);

}  // namespace lamina::gpu
