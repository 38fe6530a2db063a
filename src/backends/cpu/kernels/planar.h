// Windows over planes: lanes run along a line of one channel, and not across the channels.
#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

/// Output x of a line takes `input[x + offset]` for each offset.
struct PlanarLine {
  /// Vectors that are read, and ignored, beyond the last output's inputs.
  static constexpr int64_t kOverreach = 8;

  const float* input = nullptr;
  std::span<const int32_t> offsets;
  float* output = nullptr;
  int64_t count = 0;
};

/// The output channels that are computed from one line.
struct PlanarFilters {
  /// [channels][offsets]
  const float* weights = nullptr;
  /// May be null.
  const float* bias = nullptr;
  int64_t channels = 0;
  int64_t output_stride = 0;
};

struct PlanarKernels {
  void (*convolve)(const PlanarLine& line, const PlanarFilters& filters) = nullptr;
  void (*maximum)(const PlanarLine& line) = nullptr;
  void (*scaled_sum)(const PlanarLine& line, float factor) = nullptr;
  /// to[row][column] = from[row row_stride + column column_stride]
  void (*gather)(const float* from, int64_t row_stride, int64_t column_stride,
                 const Block& to) = nullptr;
};

PlanarKernels planar_kernels(Isa isa);

}  // namespace lamina::cpu
