// What the taps of a deformable convolution see, one tile of outputs at a time.
#pragma once

#include "backends/cpu/deform.h"
#include "backends/cpu/kernels/bilinear.h"

namespace lamina::cpu {

/// A batch of maps in which one stride leads through the pixels.
struct DeformMaps {
  DeformMaps() = default;

  /// The value is copied only if it has no such stride, or else not the one that is `needed`.
  DeformMaps(Lowering& lowering, StepBuilder& step, ValueId id,
             FunctionRef<bool(const DeformMaps&)> needed);

  const float* at(const Frame& frame, int64_t image, int64_t channel, int64_t pixel) const {
    return frame.at<const float>(address) + image * image_stride + channel * channel_stride +
           pixel * pixel_stride;
  }

  /// Copies some pixels of some channels, so that each pixel is a row. One of the two strides is 1.
  void copy_pixels(const Kernels& kernels, const float* from, const Block& to) const;

  bool has_adjacent_channels() const { return channel_stride == 1; }
  bool has_adjacent_pixels() const { return pixel_stride == 1; }
  bool has_unit_stride() const { return has_adjacent_channels() || has_adjacent_pixels(); }

  Address address;
  int64_t image_stride = 0;
  int64_t channel_stride = 0;
  int64_t pixel_stride = 0;
};

/// A node's offsets and mask.
class DeformOffsets {
 public:
  DeformOffsets(Lowering& lowering, StepBuilder& step, const Node& node, ScratchPlan& scratch);

  /// At most `kMostSamples` adjacent outputs of one image. A thread has one at a time.
  class Tile {
   public:
    Tile(const DeformOffsets& offsets, const Frame& frame, int thread, int64_t image, Range pixels);

    /// Valid until the next call.
    const Corners& corners(int64_t offset_group, int64_t tap);

    /// Samples `to.columns` adjacent lines of the depth, which runs through the taps and within
    /// each through `channels`, from line `first` on.
    void sample(const SampledImage& image, Range channels, int64_t first, const Block& to);

   private:
    /// Corners are kept for this many taps, since the next channels often have the same offsets.
    static constexpr int64_t kKeptTaps = 49;
    friend class DeformOffsets;

    const DeformOffsets& offsets_;
    const Frame& frame_;
    int64_t image_;
    Range pixels_;
    Corners* kept_;
    /// The plane of the mask that each of those is for.
    std::array<int64_t, kKeptTaps> planes_;
    PerSample<int32_t> lines_{};
    PerSample<int32_t> columns_{};
  };

  const DeformSizes sizes;
  const BilinearKernels kernels;

 private:
  DeformMaps offsets_;
  std::optional<DeformMaps> mask_;
  ScratchPlan::Part<Corners> kept_;
};

/// A node's data with its channels last: in place if they are, or else copied a wave of a few
/// images at a time.
class DeformImages {
 public:
  DeformImages(Lowering& lowering, StepBuilder& step, const Node& node);

  const Pieces& waves() const { return waves_; }

  /// Makes a wave's images the ones that `image` gives.
  void start(const Frame& frame, Range wave) const;
  SampledImage image(const Frame& frame, Range wave, int64_t number) const;

 private:
  const Kernels* kernels_;
  DeformMaps input_;
  int64_t channels_;
  int64_t pixels_;
  Pieces waves_;
  Address copy_;
  Address zeros_;
};

}  // namespace lamina::cpu
