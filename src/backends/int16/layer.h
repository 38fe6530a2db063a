// The operator of an integer step: a linear operation, then max pooling, then a PWL.
#pragma once

#include <memory>
#include <optional>

#include "backends/int16/matrix.h"
#include "backends/int16/pwl.h"
#include "ops/geometry.h"
#include "ops/operator.h"

namespace lamina::int16 {

/// Outputs: the int32 sums, and the PWL's int16 results. Either may be left out.
/// `run` is the definition in plain loops, which the kernels and exported C equal bit for bit.
class Layer final : public Operator {
 public:
  enum class Kind {
    /// Over the last axis of its inputs, laid end to end.
    affine,
    /// Inputs: x and w of 16 bits, and b of 32, which broadcast. The first two or b may be absent.
    diagonal,
    convolution,
  };
  enum Operand : std::size_t { kX, kW, kB };
  enum Result : std::size_t { kSums, kNarrowed };

  /// "affine", "diagonal", "conv1d" and so on.
  std::string kernel_name() const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Kind kind = Kind::diagonal;
  /// Of its outputs. A layer serves one size.
  Shape shape;
  std::shared_ptr<const Matrix> matrix;
  Geometry window;
  /// Over a convolution's sums.
  std::optional<Geometry> pool;
  std::shared_ptr<const Pwl> pwl;

  // The rest is for reports.

  double sum_scale = 0;
  /// Zero unless the weights are constants, of one scale.
  double weight_scale = 0;
  /// Whether the linear operation is one that the model does not have.
  bool is_inserted = false;
  /// Whether its weights were reordered, to read a convolution's result as it lies.
  bool is_permuted = false;
};

/// Calls `visit(tap, depth, height, width)` for each tap of an output pixel that is no padding.
template <class Visitor>
void for_each_tap(const Geometry& window, int64_t pixel, const Visitor& visit) {
  const auto& [depth, height, width] = window.axes;
  const int64_t column = pixel % width.output;
  const int64_t row = pixel / width.output % height.output;
  const int64_t slice = pixel / width.output / height.output;
  const auto is_inside = [](const WindowAxis& axis, int64_t at) {
    return at >= 0 && at < axis.input;
  };
  int64_t tap = 0;
  for (int64_t i = 0; i < depth.kernel; ++i) {
    for (int64_t j = 0; j < height.kernel; ++j) {
      const int64_t z = depth.position(slice, i);
      const int64_t y = height.position(row, j);
      const bool has_row = is_inside(depth, z) && is_inside(height, y);
      for (int64_t k = 0; k < width.kernel; ++k, ++tap) {
        if (const int64_t x = width.position(column, k); has_row && is_inside(width, x)) {
          visit(tap, z, y, x);
        }
      }
    }
  }
}

}  // namespace lamina::int16
