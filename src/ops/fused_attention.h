// What a pass puts in the place of attention that a file spells out in several nodes.
#pragma once

#include <array>
#include <memory>

#include "ops/operator.h"

namespace lamina {

/// A node of which only the shape rule is left, since nothing reads its elements any more. Its
/// checks still guard each new size, and others may still ask for its shape.
class Outline final : public Operator {
 public:
  /// If `keeps_matrices`, it also checks that the last two axes of the first input stay as they
  /// are.
  Outline(std::shared_ptr<const Operator> original, bool keeps_matrices)
      : original_(std::move(original)), keeps_matrices_(keeps_matrices) {}

  Need need(std::size_t input) const override { return original_->need(input); }
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  std::shared_ptr<const Operator> original_;
  bool keeps_matrices_;
};

/// Whether both end in the same two axes.
bool have_same_matrices(Sizes a, Sizes b);

/// softmax(masked(scale Q K)) V for each matrix of a batch. Only a backend that fuses can run it.
///
/// The first input is the outline of the result. Then come Q, K, V and the masks, each followed by
/// a frame: a value whose leading axes the operand's broadcast into, and which has as many matrices
/// as the result. The last inputs are the factors of the scale, each of one element.
class FusedAttention final : public Operator {
 public:
  static constexpr std::size_t kMostMasks = 3;

  /// Operands by their number.
  enum : std::uint8_t { kQueries, kKeys, kValues, kFirstMask };

  /// A float mask is added. A bool one puts `fill` where it equals `fills_where`.
  struct Mask {
    bool fills_where = false;
    float fill = 0;
  };

  static std::size_t input_of(std::size_t operand) { return 1 + 2 * operand; }
  std::size_t first_factor() const { return input_of(kFirstMask + masks.size()); }

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// For Q, K and V, whether the last two axes are depth and tokens rather than tokens and depth.
  std::array<bool, 3> transposed{};
  std::vector<Mask> masks;
  /// For each factor.
  std::vector<bool> divides;
  /// Whether zeros replace the weights that softmax leaves NaN.
  bool zeroes_nan = false;
  /// The order of axes in memory that suits the result's reader. Empty if none is known.
  std::vector<int> result_order;
};

}  // namespace lamina
