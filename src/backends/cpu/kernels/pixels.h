// Between runs of packed pixels and of planes.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/isa.h"

namespace lamina::cpu {

/// One channel of a run of pixels, on its way to bytes.
struct ColourRun {
  const float* values = nullptr;
  float mean = 0;
  float scale = 1;
};

/// A pixel has 1, 3 or 4 bytes, and planes are listed in the order of its first three.
struct PixelKernels {
  using Planes = std::array<float*, 3>;

  void (*split_bytes)(const std::uint8_t* pixels, int bytes, std::int64_t count, Planes to);
  /// Rounds as `TensorToImage` says.
  void (*join_bytes)(const std::array<ColourRun, 3>& from, int bytes, std::int64_t count,
                     std::uint8_t* pixels);
  /// For pixels of three floats.
  void (*split_floats)(const float* pixels, std::int64_t count, Planes to);
  void (*join_floats)(Planes from, std::int64_t count, float* pixels);
  /// (level - mean) * scale + noise, in place. The noise may be null.
  void (*normalize)(float* levels, std::int64_t count, float mean, float scale, const float* noise);
};

PixelKernels pixel_kernels(Isa isa);

}  // namespace lamina::cpu
