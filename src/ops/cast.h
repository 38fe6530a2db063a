// Conversions between element types.
#pragma once

#include <optional>

#include "ops/operator.h"

namespace lamina {

/// Cast, or without a type of its own CastLike, which takes that of its second input.
class Cast final : public Operator {
 public:
  explicit Cast(std::optional<DType> to = std::nullopt) : to_(to) {}

  Need need(std::size_t input) const override { return input == 0 ? Need::elements : Need::shape; }
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  std::optional<DType> to_;
};

}  // namespace lamina
