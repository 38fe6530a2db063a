// Takes a window through an output that is row-major, box by box. The inputs of a box are first
// copied, with their padding and sorted by their remainder of the stride. Each tap of a line is
// then a run of adjacent values, whatever the input's layout.
#pragma once

#include "backends/cpu/kernels/planar.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"
#include "ops/pad.h"

namespace lamina::cpu {

/// How the output is cut up, where each box reads `channels` planes.
class PlanarBoxes {
 public:
  /// Boxes are as large as the cache allows, up to about this many outputs of one channel.
  PlanarBoxes(const Geometry& geometry, int64_t channels, int64_t lanes, int64_t most_outputs);

  /// False if even the smallest box has too many inputs.
  bool fits() const { return fits_; }

  int64_t count() const { return pieces_[0].count() * pieces_[1].count() * pieces_[2].count(); }
  /// The copy of one box's inputs.
  int64_t floats() const { return channels_ * pitches_[0] * spans_[0]; }

 private:
  friend class PlanarWalk;

  /// The cells along an axis that this many outputs read, or those of one remainder of the width.
  int64_t span(size_t axis, int64_t outputs) const;

  Geometry geometry_;
  int64_t channels_;
  /// Those of the stride along the width that any tap has.
  int64_t remainders_;
  bool fits_ = true;
  std::array<Pieces, 3> pieces_;
  std::array<int64_t, 3> spans_{};
  /// In the copy: of a plane, a line and a remainder.
  std::array<int64_t, 3> pitches_{};
};

class PlanarWalk {
 public:
  struct Place {
    int64_t image;
    /// Of the `channels` planes that go into the line.
    int64_t group;
    /// Which of the tasks that repeat a box this is.
    int64_t repeat;
    int64_t z;
    int64_t y;
    int64_t x;
    /// The same, counted through one plane of the output.
    int64_t pixel;
  };

  /// `filler` is what constant padding holds.
  PlanarWalk(Lowering& lowering, StepBuilder& step, ValueId input, const PlanarBoxes& boxes,
             PadMode pad_mode, float filler);

  /// Leaves each line's `output` for `work` to set.
  void operator()(const Frame& frame, int64_t repeats,
                  FunctionRef<void(PlanarLine&, const Place&)> work) const;

 private:
  void copy_box(const float* from, const std::array<Range, 3>& box, float* to) const;
  void copy_lines(const float* plane, Range rows, int64_t first_x, const Block& to) const;

  PlanarBoxes boxes_;
  decltype(PlanarKernels::gather) gather_;
  PadMode pad_mode_;
  float filler_;
  int64_t batch_;
  int64_t groups_;
  Address input_;
  int64_t image_stride_ = 0;
  int64_t channel_stride_ = 0;
  std::array<int64_t, 3> strides_{};
  std::vector<int32_t> offsets_;
};

}  // namespace lamina::cpu
