// Operators that only look at their first input another way, so that a backend may move no data:
// Identity, Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Slice, Split and Expand.
#pragma once

#include <optional>

#include "ops/operator.h"

namespace lamina {

/// Where an output's elements lie, counted in elements from the input's first.
struct View {
  int64_t offset = 0;
  Strides strides;
};

class ViewOperator : public Operator {
 public:
  /// The output with that index and shape, given that the first input lies at `strides`. Nothing
  /// if no strides describe it, which never happens for a dense input. The output is not empty.
  virtual std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                                   Sizes shape) const = 0;

  void run(const Arguments& inputs, const Arguments& outputs) const final;
};

/// Gives its input unchanged. Dropout at inference is one too.
class Identity final : public ViewOperator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes shape) const override;
};

}  // namespace lamina
