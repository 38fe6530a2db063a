#include "ops/select.h"

#include "ops/checks.h"

namespace lamina {
namespace {

/// The values with the one at `axis` replaced by a one for each axis of the index.
Shape with_index_axes(Sizes values, int64_t axis, const Fact& index) {
  Shape result(values.begin(), values.end());
  result.insert(result.erase(result.begin() + axis), index.rank(), 1);
  return result;
}

}  // namespace

Need Select::need(std::size_t input) const {
  return data_then_parameters(input);
}

std::vector<TensorType> Select::infer(const Arguments& inputs) const {
  const Fact& data = inputs[0];
  expect_indices(inputs[1]);
  const int64_t axis = resolve_axis(axis_, data);
  resolve_index(integer_scalar(inputs[1]), data, axis);
  return one_output(data.dtype, with_index_axes(data.shape, axis, inputs[1]));
}

std::optional<View> Select::view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                                 Sizes /*shape*/) const {
  const int64_t axis = resolve_axis(axis_, inputs[0]);
  const int64_t index = resolve_index(integer_scalar(inputs[1]), inputs[0], axis);
  return View{index * strides[axis], with_index_axes(strides, axis, inputs[1])};
}

}  // namespace lamina
