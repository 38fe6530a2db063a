#include "backends/cpu/conv_rows.h"

namespace lamina::cpu {
namespace {

/// Lists the pixels of one input line from `x` on. Only those at the ends can be padding.
void list_line(const InputRows& rows, const float* line, int64_t x, int64_t step,
               const float* zeros, std::span<const float*> table) {
  const int64_t width = rows.geometry.width().input;
  const int64_t stride = rows.input.stride;
  const auto padded = [&](int64_t position) {
    const int64_t inside = source_index(position, width, rows.pad_mode);
    return inside < 0 ? zeros : line + inside * stride;
  };
  int64_t end = std::ssize(table);
  for (; end > 0 && x + (end - 1) * step >= width; --end) {
    table[end - 1] = padded(x + (end - 1) * step);
  }
  int64_t index = 0;
  for (; index < end && x < 0; ++index, x += step) {
    table[index] = padded(x);
  }
  for (int64_t offset = x * stride; index < end; ++index, offset += step * stride) {
    table[index] = line + offset;
  }
}

}  // namespace

void InputRows::list(const Frame& frame, const Phase& phase, const LineRun& run, int64_t rows,
                     const float** table) const {
  const auto* pixels = frame.at<const float>(input.address);
  const auto* padding = frame.at<const float>(zeros);
  const auto source = [&](size_t axis, int64_t tap) {
    const Sweep& sweep = phase.sweeps[axis];
    return source_index(run.index[axis] * sweep.input_step + sweep.offset(tap),
                        geometry.axes[axis].input, pad_mode);
  };
  const Sweep& across = phase.sweeps[2];
  table += run.row;
  for (int64_t depth_tap = 0; depth_tap < phase.sweeps[0].taps; ++depth_tap) {
    const int64_t z = source(0, depth_tap);
    for (int64_t height_tap = 0; height_tap < phase.sweeps[1].taps; ++height_tap) {
      const int64_t y = source(1, height_tap);
      const int64_t line = (run.image * geometry.depth().input + z) * geometry.height().input + y;
      for (int64_t tap = 0; tap < across.taps; ++tap, table += rows) {
        if (z < 0 || y < 0) {
          std::fill_n(table, run.count, padding);
        } else {
          list_line(*this, pixels + line * geometry.width().input * input.stride,
                    run.index[2] * across.input_step + across.offset(tap), across.input_step,
                    padding, {table, static_cast<size_t>(run.count)});
        }
      }
    }
  }
}

}  // namespace lamina::cpu
