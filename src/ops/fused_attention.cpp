#include "ops/fused_attention.h"

#include <algorithm>

#include "base/error.h"

namespace lamina {

bool have_same_matrices(Sizes a, Sizes b) {
  return a.size() >= 2 && b.size() >= 2 && std::ranges::equal(a.last(2), b.last(2));
}

std::vector<TensorType> Outline::infer(const Arguments& inputs) const {
  std::vector<TensorType> types = original_->infer(inputs);
  if (keeps_matrices_ && !have_same_matrices(inputs[0].shape, types[0].shape)) {
    fail<InvalidInput>("fusion relied on it keeping the last two axes of {}", inputs[0].label());
  }
  return types;
}

void Outline::run(const Arguments& inputs, const Arguments& outputs) const {
  original_->run(inputs, outputs);
}

Need FusedAttention::need(std::size_t input) const {
  return input < first_factor() && input % 2 == 0 ? Need::shape : Need::elements;
}

std::vector<TensorType> FusedAttention::infer(const Arguments& inputs) const {
  return {{inputs[0].dtype, inputs[0].shape}};
}

void FusedAttention::run(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  throw Error("internal error: the reference runs no fused node");
}

double FusedAttention::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  const Sizes keys = Sizes(inputs[input_of(kKeys)].shape).last(2);
  const int64_t value_depth = inputs[0].shape.back();
  const int64_t queries = inputs[0].size() / value_depth;
  const int64_t depth = keys[transposed[kKeys] ? 0 : 1];
  return static_cast<double>(queries) * static_cast<double>(keys[transposed[kKeys] ? 1 : 0]) *
         static_cast<double>(2 * (depth + value_depth) + 5);
}

}  // namespace lamina
