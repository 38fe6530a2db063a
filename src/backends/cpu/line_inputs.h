// Transforms the inputs of tiles that lie along one axis.
#pragma once

#include "backends/cpu/conv_tiles.h"
#include "backends/cpu/kernels/toom_cook.h"
#include "backends/cpu/line_scheme.h"

namespace lamina::cpu {

class LineInputs {
 public:
  LineInputs(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
             const LineScheme& scheme);

  const Pixels& pixels() const { return input_; }

  /// Nothing unless the scheme shares pixels.
  std::optional<TileProducts::Overlap> overlap() const;

  void operator()(const Frame& frame, const TileProducts::Inputs& block) const;

 private:
  using Sources = std::array<const float*, kManyPoints>;

  /// Where a tap of another axis reads, in pixels. Negative if that is padding.
  int64_t source(int64_t axis, const LineCell& cell, int64_t tap) const;

  /// Whether no strand of the tile that starts at this output meets padding.
  bool is_inside(int64_t first) const;

  /// A strand's inputs on a line, which may be null. Padding becomes `zeros`.
  Sources sources(const float* line, int64_t first, int64_t strand, const float* zeros) const;

  const float* image(const Frame& frame, int64_t group, int64_t index) const;

  void transform_tile(const Frame& frame, int64_t group, const LineScheme::Tile& tile, float* to,
                      int64_t position_stride) const;

  /// Writes `count` pixels from `x` on, of lines whose first pixels are given, or null.
  void transform_pixels(const Frame& frame, const Sources& lines, int64_t x, int64_t count,
                        float* to, int64_t position_stride) const;

  void transform_shared(const Frame& frame, const TileProducts::Inputs& block) const;

  LineScheme scheme_;
  decltype(ToomCookKernels::input) transform_;
  PadMode pad_mode_;
  float slope_;
  /// Of one group.
  int64_t channels_;
  LineCell pitch_;
  Pixels input_;
  /// The most pixels that are transformed in one call.
  int64_t run_;
  Address zeros_;
};

}  // namespace lamina::cpu
