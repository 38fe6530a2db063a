// Lists where the inputs of some pixels lie, tap by tap, for a product to read them in place.
#pragma once

#include "backends/cpu/conv_phases.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"
#include "ops/pad.h"

namespace lamina::cpu {

/// Pixels of a phase that lie on one line.
struct LineRun {
  int64_t image;
  std::array<int64_t, 3> index;
  int64_t count;
  /// Of its first pixel, in the task's rows.
  int64_t row;
};

/// A phase's pixels are counted through all images.
template <class Visitor>
void for_each_run(const Phase& phase, Range rows, const Visitor& visit) {
  const auto& [depth, height, width] = phase.sweeps;
  LineRun run{};
  int64_t rest = rows.first;
  for (size_t axis = 3; axis-- > 0;) {
    run.index[axis] = rest % phase.sweeps[axis].count;
    rest /= phase.sweeps[axis].count;
  }
  for (run.image = rest; run.row < rows.count; run.row += run.count) {
    run.count = std::min(width.count - run.index[2], rows.count - run.row);
    visit(run);
    run.index[2] = 0;
    if (!next_index(std::span(run.index).first(2), std::array{depth.count, height.count})) {
      ++run.image;
    }
  }
}

struct InputRows {
  /// Fills the run's columns of a table of [taps][rows].
  void list(const Frame& frame, const Phase& phase, const LineRun& run, int64_t rows,
            const float** table) const;

  Geometry geometry;
  PadMode pad_mode = PadMode::constant;
  Pixels input;
  /// A pixel of padding.
  Address zeros;
};

}  // namespace lamina::cpu
