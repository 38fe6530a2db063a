// With few channels, a tap is too short a sum. But in dense, padded lines the taps along the width
// are adjacent, and make one.
#pragma once

#include "backends/cpu/copy.h"
#include "backends/cpu/lowering.h"

namespace lamina::cpu {

/// For a convolution with one group that is not transposed.
bool wants_padded_lines(const Kernels& kernels, const WindowAxis& width, int64_t channels);

/// A copy of an image that a step makes for itself.
class PaddedLines {
 public:
  PaddedLines() = default;

  /// `filler` holds the constant mode's element.
  PaddedLines(Lowering& lowering, StepBuilder& step, ValueId image, const WindowAxis& width,
              PadMode mode, Address filler);

  void fill(const Frame& frame) const {
    for (const Copy& copy : copies_) {
      copy(frame);
    }
  }

  const Pixels& pixels() const { return pixels_; }

 private:
  std::vector<Copy> copies_;
  Pixels pixels_;
};

}  // namespace lamina::cpu
