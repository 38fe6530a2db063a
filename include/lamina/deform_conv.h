// Modulated deformable convolution and its gradients, on the caller's own buffers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "lamina/error.h"
#include "lamina/tensor.h"

namespace lamina {

struct DeformConvOptions {
  /// Vertical, then horizontal.
  std::array<std::int64_t, 2> stride = {1, 1};
  /// Top, left, bottom, right.
  std::array<std::int64_t, 4> padding = {0, 0, 0, 0};
  std::array<std::int64_t, 2> dilation = {1, 1};
  /// Of the weight. The number of offset groups follows from the shape of the offsets.
  std::int64_t groups = 1;
  /// These are as for a session.
  std::string backend = "cpu";
  int device = 0;
  std::string precision = "f32";
  std::optional<int> threads;
};

/// For a kernel of K = KH x KW taps, D offset groups, and an output [N, OC, OH, OW]. All have one
/// floating type, and any strides. For the cuda backend, any tensor may come from `cuda_view`.
struct DeformConvInputs {
  /// [N, C, H, W]
  TensorView input;
  /// [N, D x K x 2, OH, OW]: in pixels, the vertical one first.
  TensorView offset;
  /// [OC, C / groups, KH, KW]
  TensorView weight;
  /// [OC]; optional.
  TensorView bias;
  /// [N, D x K, OH, OW]; optional.
  TensorView mask;
};

/// Each call overwrites its results, and gives the same bits for the same inputs at any number of
/// threads. A gradient has the shape of what it belongs to; an empty `TensorView()` leaves it out.
/// Any number of threads may use this at once, and its copies share its plans and working memory.
class LAMINA_API DeformConvolution {
 public:
  explicit DeformConvolution(const DeformConvOptions& options = {});

  void forward(const DeformConvInputs& inputs, const TensorView& output) const;

  /// Reads only the shape of `inputs.weight`.
  void filter_gradient(const DeformConvInputs& inputs, const TensorView& output_gradient,
                       const TensorView& weight_gradient,
                       const TensorView& bias_gradient = {}) const;

  void data_gradients(const DeformConvInputs& inputs, const TensorView& output_gradient,
                      const TensorView& input_gradient, const TensorView& offset_gradient,
                      const TensorView& mask_gradient = {}) const;

 private:
  class LAMINA_INTERNAL Impl;

  std::shared_ptr<Impl> impl_;
};

}  // namespace lamina
