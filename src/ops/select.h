// A Gather of one index, which is a view.
#pragma once

#include "graph/graph.h"
#include "ops/view.h"

namespace lamina {

/// Inputs: data, and the index as a tensor of one element. No file has it; a pass makes it.
class Select final : public ViewOperator {
 public:
  explicit Select(const Node& gather) : axis_(gather.attributes.get<int64_t>("axis", 0)) {}

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes shape) const override;

 private:
  int64_t axis_;
};

}  // namespace lamina
