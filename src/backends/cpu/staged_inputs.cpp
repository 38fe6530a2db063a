#include "backends/cpu/staged_inputs.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "backends/cpu/conv.h"
#include "backends/cpu/padded_lines.h"

namespace lamina::cpu {

StagedShape StagedShape::of_matrices(int64_t rows, int64_t depth, int64_t columns) {
  return {.geometry = {{{{}, {}, {.input = rows, .output = rows}}}},
          .depth = depth,
          .columns = columns};
}

StagedShape StagedShape::of_conv(const Kernels& kernels, StagedShape plain) {
  WindowAxis& width = plain.geometry.axes[2];
  if (is_pixel_for_pixel(plain.geometry)) {
    const int64_t pixels = std::exchange(plain.batch, 1) * plain.geometry.input_pixels();
    plain.geometry = {{{{}, {}, {.input = pixels, .output = pixels}}}};
  } else if (plain.groups == 1 && wants_padded_lines(kernels, width, plain.depth)) {
    plain.has_padded_lines = true;
    plain.depth *= width.kernel;
    width = {.input = width.input + width.pad_begin + width.pad_end,
             .output = width.output,
             .stride = width.stride};
  }
  return plain;
}

StagedInputs::StagedInputs(const StagedKernels& kernels, const StagedShape& shape,
                           unsigned shared_axes)
    : pad_mode_(shape.pad_mode),
      parts_(kernels.parts()),
      tap_runs_(parts_ * divide_up(shape.depth, kernels.step_terms())) {
  int64_t last = shape.batch - 1;
  for (size_t index = 0; index < axes_.size(); ++index) {
    Axis& axis = axes_[index] = {shape.geometry.axes[index]};
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const bool shares = (shared_axes >> index & 1) != 0;
    axis.planes = shares ? std::min(axis.kernel, axis.stride / common) : axis.kernel;
    axis.shift = axis.dilation / common;
    const int64_t reach = (axis.kernel - 1) / axis.planes * axis.shift;
    axis.extent = axis.output + reach;
    last = last * axis.extent + axis.output - 1;
    halo_ = halo_ * axis.extent + reach;
  }
  rows_ = last + 1;
  has_gaps_ = rows_ != shape.batch * shape.geometry.output_pixels();
}

int64_t StagedInputs::run_bytes(int64_t rows) const {
  // An odd number of cache lines, so that the runs of a pixel fall into different sets.
  return ((round_up(rows, StagedBlock::kHalf) + halo_) | 1) * StagedBlock::kRowBytes;
}

std::vector<int64_t> StagedInputs::steps(int64_t run_bytes) const {
  const auto& [depth, height, width] = axes_;
  const std::array kernel = {depth.kernel, height.kernel, width.kernel};
  std::vector<int64_t> offsets;
  offsets.reserve(element_count(kernel) * tap_runs_ / parts_);
  std::array<int64_t, 3> tap{};
  do {
    int64_t plane = 0;
    int64_t row = 0;
    for (size_t index = 0; index < axes_.size(); ++index) {
      const Axis& axis = axes_[index];
      plane = plane * axis.planes + tap[index] % axis.planes;
      row = row * axis.extent + tap[index] / axis.planes * axis.shift;
    }
    for (int64_t run = 0; run < tap_runs_; run += parts_) {
      offsets.push_back((plane * tap_runs_ + run) * run_bytes + row * StagedBlock::kRowBytes);
    }
  } while (next_index(tap, kernel));
  return offsets;
}

void StagedInputs::stage(const Source& source, Range rows, int64_t run_bytes, std::byte* to) const {
  const Axis& depth = axes_[0];
  const Axis& height = axes_[1];
  const Axis& width = axes_[2];
  rows.count += halo_;
  for_each_line(rows, [&](int64_t offset, const Place& at, int64_t count) {
    std::byte* run = to + offset * StagedBlock::kRowBytes;
    for (int64_t depth_plane = 0; depth_plane < depth.planes; ++depth_plane) {
      const int64_t z = source_index(depth.position(at.z, depth_plane), depth.input, pad_mode_);
      for (int64_t height_plane = 0; height_plane < height.planes; ++height_plane) {
        const int64_t y =
            source_index(height.position(at.y, height_plane), height.input, pad_mode_);
        const int64_t pixel = ((at.image * depth.input + z) * height.input + y) * width.input;
        const std::byte* line = z < 0 || y < 0 ? nullptr : source.pixels + pixel * source.stride;
        for (int64_t plane = 0; plane < width.planes; ++plane, run += tap_runs_ * run_bytes) {
          stage_line(source, line, plane, {at.x, count}, run_bytes, run);
        }
      }
    }
  });
}

void StagedInputs::stage_line(const Source& source, const std::byte* line, int64_t plane, Range xs,
                              int64_t run_bytes, std::byte* to) const {
  const Axis& width = axes_[2];
  for (int64_t x = xs.first, count = 0; x < xs.end(); x += count) {
    const int64_t position = width.position(x, plane);
    const int64_t inside = line != nullptr ? source_index(position, width.input, pad_mode_) : -1;
    count = line == nullptr ? xs.count
            : position >= 0 && position < width.input
                ? std::min(divide_up(width.input - position, width.stride), xs.end() - x)
                : 1;
    std::byte* rows = to + (x - xs.first) * StagedBlock::kRowBytes;
    if (inside >= 0) {
      source.stage({line + inside * source.stride, width.stride * source.stride, count,
                    source.count, rows, run_bytes});
      continue;
    }
    for (int64_t run = 0; run < tap_runs_; ++run) {
      std::memset(rows + run * run_bytes, source.padding, count * StagedBlock::kRowBytes);
    }
  }
}

}  // namespace lamina::cpu
