// The kernels of Winograd's method along one axis, which is Toom and Cook's: from the products at
// n points come the m outputs of r taps, where n = m + r - 1.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

/// The products of one tile, on their way to becoming output pixels.
struct LineTile {
  const float* products = nullptr;
  int64_t position_stride = 0;
  int64_t columns = 0;
  /// The tile has `size` outputs. Those from `begin`, which is 0 or 1, to `end` are kept.
  int64_t size = 0;
  int64_t begin = 0;
  int64_t end = 0;
  /// Of output `begin`, as is the finish.
  float* output = nullptr;
  int64_t output_stride = 0;
  /// Pixels from one output to the next.
  int64_t pixel_step = 0;
  Finish finish;
  /// The outputs this many floats further on are fetched meanwhile.
  int64_t ahead = 0;
};

/// Each point's values are stored in whole vectors, `position_stride` after the last point's.
struct ToomCookKernels {
  /// From `taps` rows of `count` weights; `count` is a whole number of vectors.
  void (*weights)(const float* from, int64_t taps, int64_t count, float* to,
                  int64_t position_stride) = nullptr;
  /// From a pointer to each of the tile's pixels. A `slope` below one is that of a leaky ReLU
  /// which they go through first.
  void (*input)(const float* const* pixels, int64_t channels, float slope, float* to,
                int64_t position_stride) = nullptr;
  void (*output)(const LineTile& tile) = nullptr;
};

constexpr int64_t kFewPoints = 8;
constexpr int64_t kManyPoints = 12;

ToomCookKernels toom_cook_kernels(Isa isa, int64_t points);

}  // namespace lamina::cpu
