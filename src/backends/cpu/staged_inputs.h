// How the inputs of a staged product lie in a thread's scratch.
#pragma once

#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"
#include "ops/pad.h"

namespace lamina::cpu {

/// A convolution's sizes. A matrix product has one tap and one line of pixels.
struct StagedShape {
  static StagedShape of_matrices(int64_t rows, int64_t depth, int64_t columns);

  /// The same convolution, with the fewest taps and axes.
  static StagedShape of_conv(const Kernels& kernels, StagedShape plain);

  Geometry geometry;
  int64_t batch = 1;
  int64_t groups = 1;
  /// Of one group: the terms at each tap, and the outputs.
  int64_t depth = 1;
  int64_t columns = 1;
  PadMode pad_mode = PadMode::constant;
  /// Whether it reads `PaddedLines` in place of the input.
  bool has_padded_lines = false;
};

/// The kernel reads rows at a fixed distance, so padding and strides must be undone by a copy. That
/// need not be one for each tap: taps that lie a whole number of strides apart can share a padded
/// plane, and start at different rows of it. The product then has rows for the padding too, whose
/// sums are dropped.
class StagedInputs {
 public:
  /// Where a task's inputs come from.
  struct Source {
    const std::byte* pixels;
    /// In bytes.
    int64_t stride;
    /// The kernel that stages a tap, and the `count` that it takes.
    void (*stage)(const Staging& staging);
    int64_t count;
    /// Each byte of a staged pixel of padding.
    int padding;
  };

  /// `shared_axes` has a bit for each axis along which taps share planes.
  StagedInputs(const StagedKernels& kernels, const StagedShape& shape, unsigned shared_axes);

  /// Up to the last that is an output.
  int64_t rows() const { return rows_; }
  /// How many rows beyond its own a block reads.
  int64_t halo() const { return halo_; }
  /// Each tap of each plane has a run of rows for each part of each of its steps.
  int64_t runs() const { return axes_[0].planes * axes_[1].planes * axes_[2].planes * tap_runs_; }

  /// From one run to the next, for tasks of up to that many rows.
  int64_t run_bytes(int64_t rows) const;

  /// As a `StagedBlock` takes them.
  std::vector<int64_t> steps(int64_t run_bytes) const;

  void stage(const Source& source, Range rows, int64_t run_bytes, std::byte* to) const;

  /// Calls `visit(offset, outputs)` for each stretch of the rows that are pixels of the result.
  template <class Visitor>
  void for_each_output(Range rows, const Visitor& visit) const {
    if (!has_gaps_) {
      visit(0, rows);
      return;
    }
    const auto& [depth, height, width] = axes_;
    for_each_line(rows, [&](int64_t offset, const Place& at, int64_t count) {
      if (at.z < depth.output && at.y < height.output && at.x < width.output) {
        const int64_t line = (at.image * depth.output + at.z) * height.output + at.y;
        visit(offset, Range{line * width.output + at.x, std::min(count, width.output - at.x)});
      }
    });
  }

 private:
  /// Tap t reads plane `t % planes`, from `t / planes * shift` on.
  struct Axis : WindowAxis {
    int64_t planes = 1;
    int64_t shift = 0;
    /// The outputs, and the further places that the taps reach.
    int64_t extent = 1;
  };

  struct Place {
    int64_t image;
    int64_t z;
    int64_t y;
    int64_t x;
  };

  template <class Visitor>
  void for_each_line(Range rows, const Visitor& visit) const {
    const auto& [depth, height, width] = axes_;
    const int64_t line = rows.first / width.extent;
    const int64_t plane = line / height.extent;
    Place at{plane / depth.extent, plane % depth.extent, line % height.extent,
             rows.first % width.extent};
    for (int64_t offset = 0; offset < rows.count; at.x = 0) {
      const int64_t count = std::min(width.extent - at.x, rows.count - offset);
      visit(offset, at, count);
      offset += count;
      at.y = at.y + 1 < height.extent ? at.y + 1 : 0;
      if (at.y == 0 && ++at.z == depth.extent) {
        at.z = 0;
        ++at.image;
      }
    }
  }

  /// `line` is null if it is all padding.
  void stage_line(const Source& source, const std::byte* line, int64_t plane, Range xs,
                  int64_t run_bytes, std::byte* to) const;

  std::array<Axis, 3> axes_;
  PadMode pad_mode_;
  int64_t parts_;
  int64_t tap_runs_;
  int64_t rows_ = 0;
  int64_t halo_ = 0;
  bool has_gaps_ = false;
};

}  // namespace lamina::cpu
