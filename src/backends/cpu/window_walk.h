// Takes a window that slides over each channel by itself through its output, line by line.
#pragma once

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

class WindowWalk {
 public:
  /// Where a piece of a line lies in the output.
  struct Place {
    int64_t z;
    int64_t y;
    /// Its first pixel, counted through all images.
    int64_t pixel;
  };

  /// From the node's first input to its first output, or to a temporary if that is left out.
  WindowWalk(Lowering& lowering, StepBuilder& step, const Node& node, const Geometry& geometry);

  void operator()(const Frame& frame,
                  FunctionRef<void(const WindowLine&, const Place&)> work) const;

 private:
  int64_t pixel_values() const {
    return channels_ * std::min(window_weight(geometry_.taps()), kTaskValues);
  }

  Geometry geometry_;
  int64_t batch_;
  int64_t channels_;
  Pixels input_;
  Pixels output_;
  Pieces pieces_;
  int64_t new_lines_ = 0;
};

}  // namespace lamina::cpu
