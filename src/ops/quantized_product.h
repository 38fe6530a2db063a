// Convolutions and matrix products of 8-bit integers, in all their spellings.
#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/conv.h"
#include "ops/operator.h"

namespace lamina {

/// The sums are those of (x - x_zero)(w - w_zero), plus an int32 bias, and wrap at 32 bits.
/// What follows them is done in float32, where a missing scale is 1:
///
///   an int32 result is the sum;
///   a float32 result is sum (x_scale w_scale), plus a float bias;
///   an 8-bit result is sum (x_scale w_scale / y_scale) + bias / y_scale, rounded, plus y_zero.
///
/// A node's epilogue applies to the float32 result, which may then be quantised.
class QuantizedProduct final : public Operator {
 public:
  /// The inputs, in the order of ConvInteger, MatMulInteger and the nodes that passes make.
  enum Role : size_t { x, w, x_zero, w_zero, x_scale, w_scale, bias, y_scale, y_zero, kRoles };

  /// The most terms whose sum cannot wrap.
  static constexpr int64_t kSafeDepth = (int64_t{1} << 31) / (int64_t{255} * 255);

  explicit QuantizedProduct(const Node& node);

  /// Stands for a Conv, MatMul or Gemm of real numbers. Its shape rule refuses sums that may wrap.
  explicit QuantizedProduct(std::shared_ptr<const Operator> real);

  /// Which of the node's inputs has the role.
  size_t place(Role role) const;

  /// Null for a matrix product.
  const Conv* conv() const { return conv_; }

  /// The axis of w that becomes the result's channels or columns; negative if w is a vector.
  int64_t column_axis(int64_t w_rank) const;
  int64_t columns(const Fact& weight) const;
  /// The terms of each sum.
  int64_t depth(const Fact& weight) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// Undefined if it is that of `y_zero`.
  DType result = DType::float32;

 private:
  /// The shape under which a scale or zero point broadcasts into x or w. Checks that it does.
  Shape aligned(const Fact& parameter, const Arguments& inputs, Role operand) const;
  Fact centred(const Arguments& inputs, Role operand, Role zero) const;
  std::vector<double> over_result(const Arguments& inputs, Role role, Shape shape,
                                  double otherwise) const;

  /// Gives the shape, and the sums in float64.
  std::shared_ptr<const Operator> plain_;
  const Conv* conv_ = nullptr;
  bool transposes_w_ = false;
  bool in_qlinear_order_ = false;
  bool may_wrap_ = false;
};

}  // namespace lamina
