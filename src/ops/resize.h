// Resize, in all its modes.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// How one axis is resampled: output o is the sum over t < taps of `weights[o taps + t]` times the
/// input at `indices[o taps + t]`. Every index is within the input. Nearest has one tap.
struct Resampling {
  int64_t taps = 1;
  std::vector<int64_t> indices;
  std::vector<double> weights;
  /// Outputs that take the extrapolation value instead. Empty if there is none.
  std::vector<bool> outside;
  /// The axis is left as it is. It then has one tap, of weight one.
  bool identity = false;
};

/// Inputs: data, then roi, scales and sizes (all optional).
class Resize final : public Operator {
 public:
  enum class Mode { nearest, linear, cubic };
  enum class Coordinates {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  enum class Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil };
  enum class Aspect { stretch, not_larger, not_smaller };

  explicit Resize(const Node& node);

  /// One for each axis of the data.
  std::vector<Resampling> resamplings(const Arguments& inputs) const;

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;
  Aspect aspect = Aspect::stretch;
  std::vector<int64_t> axes;
  float cubic_coefficient = -0.75F;
  float extrapolation = 0;
  bool exclude_outside = false;
  bool antialias = false;
};

}  // namespace lamina
