// Views that follow the sizes of their inputs, with no tensor of sizes to compute for each shape.
// No file has them; the pass that expands Einsum makes them.
#pragma once

#include <utility>

#include "ops/view.h"

namespace lamina {

/// Each axis of the result runs along some axes of the input at once. Along one it is a
/// transposition, along several a diagonal, and along none it has size one, as must any axis of the
/// input that is left out.
class PickAxes final : public ViewOperator {
 public:
  explicit PickAxes(std::vector<std::vector<int>> sources) : sources_(std::move(sources)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes shape) const override;

 private:
  std::vector<std::vector<int>> sources_;
};

/// A Reshape of the first input, where each new size is a product of sizes of any of the inputs.
class ReshapeByAxes final : public ViewOperator {
 public:
  struct Axis {
    std::size_t input;
    std::size_t index;
  };

  /// The axes in each of the pairs must have one size.
  ReshapeByAxes(std::vector<std::vector<Axis>> factors, std::vector<std::pair<Axis, Axis>> pairs)
      : factors_(std::move(factors)), pairs_(std::move(pairs)) {}

  Need need(std::size_t input) const override { return input == 0 ? Need::elements : Need::shape; }
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes shape) const override;

 private:
  std::vector<std::vector<Axis>> factors_;
  std::vector<std::pair<Axis, Axis>> pairs_;
};

}  // namespace lamina
