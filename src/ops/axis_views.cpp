#include "ops/axis_views.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {

std::vector<TensorType> PickAxes::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  Shape shape(sources_.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int source : sources_[axis]) {
      shape[axis] = x.shape[source];
      if (shape[axis] != x.shape[sources_[axis][0]]) {
        fail<InvalidInput>("{} has no diagonal along axis {}", x.label(), source);
      }
    }
  }
  return one_output(x.dtype, std::move(shape));
}

std::optional<View> PickAxes::view(const Arguments& /*inputs*/, Sizes strides,
                                   std::size_t /*output*/, Sizes /*shape*/) const {
  View result{0, Strides(sources_.size(), 0)};
  for (std::size_t axis = 0; axis < sources_.size(); ++axis) {
    for (const int source : sources_[axis]) {
      result.strides[axis] += strides[source];
    }
  }
  return result;
}

std::vector<TensorType> ReshapeByAxes::infer(const Arguments& inputs) const {
  const auto size_of_axis = [&](Axis axis) { return inputs[axis.input].shape[axis.index]; };
  for (const auto& [a, b] : pairs_) {
    if (size_of_axis(a) != size_of_axis(b)) {
      fail<InvalidInput>("{} does not match {}", inputs[a.input].label(), inputs[b.input].label());
    }
  }
  Shape shape(factors_.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Axis factor : factors_[axis]) {
      shape[axis] *= size_of_axis(factor);
    }
  }
  return one_output(inputs[0].dtype, std::move(shape));
}

std::optional<View> ReshapeByAxes::view(const Arguments& inputs, Sizes strides, std::size_t output,
                                        Sizes shape) const {
  // Reshape's view depends only on the old shape and the new.
  static const OperatorPointer reshape = [] {
    const Family family = reshape_operators();
    return std::ranges::find(family, "Reshape", &OperatorRow::type)->make(Node());
  }();
  return static_cast<const ViewOperator&>(*reshape).view(inputs, strides, output, shape);
}

}  // namespace lamina
