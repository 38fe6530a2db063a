// Bilinear sampling of whole pixels at offset positions, and its gradients.
#pragma once

#include <array>

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

/// The most outputs that are sampled for at once: a multiple of any vector and any register tile.
constexpr int64_t kMostSamples = 192;

/// Positions and offsets are below this, so that their sums fit 32 bits.
constexpr int32_t kFarthestSample = 1 << 29;

template <class T>
struct alignas(64) PerSample : std::array<T, kMostSamples> {};

/// Where one tap reads for each of some outputs.
struct Corners {
  /// Top left, top right, bottom left and bottom right: a pixel's number, or -1 outside the image.
  std::array<PerSample<int32_t>, 4> pixels;
  /// With the mask in them.
  std::array<PerSample<float>, 4> weights;
  /// From the top left corner.
  PerSample<float> down;
  PerSample<float> across;
  PerSample<float> mask;
};

/// A position along one axis for each output: `origins[i] + shift + offsets[i stride]`.
struct DeformedAxis {
  /// Defined up to a whole vector.
  const int32_t* origins = nullptr;
  int32_t shift = 0;
  const float* offsets = nullptr;
  int64_t stride = 1;
  /// The image's.
  int32_t size = 0;
};

struct DeformedTap {
  DeformedAxis vertical;
  DeformedAxis horizontal;
  /// Null stands for ones.
  const float* mask = nullptr;
  int64_t mask_stride = 1;
  int64_t count = 0;
};

/// Some channels of an image whose channels are last.
struct SampledImage {
  const float* data = nullptr;
  int64_t stride = 0;
  /// As many as it has channels.
  const float* zeros = nullptr;
};

/// The way back from samples. Both images have a pixel -1: zeros in `input`, waste in the other.
struct SampleGradients {
  /// A row for each output.
  Strip samples;
  const float* input = nullptr;
  /// Added to. May be null.
  float* input_gradient = nullptr;
  int64_t pixel_stride = 0;
  /// For the vertical offset, the horizontal one and the mask: a value for each output, summed over
  /// the channels. Null if `input` is.
  std::array<float*, 3> sums{};
};

struct BilinearKernels {
  /// An offset that is not finite, or beyond `kFarthestSample`, is outside the image.
  void (*locate)(const DeformedTap& tap, Corners& to);
  /// A row for each output.
  void (*sample)(const Corners& corners, const SampledImage& image, const Block& to);
  void (*propagate)(const Corners& corners, const SampleGradients& gradients);
};

BilinearKernels bilinear_kernels(Isa isa);

}  // namespace lamina::cpu
