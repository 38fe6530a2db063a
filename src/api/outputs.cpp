// What can be said of a session's outputs before it runs.

#include <algorithm>

#include "api/session_impl.h"
#include "base/error.h"
#include "runtime/foresight.h"

namespace lamina {

std::vector<ValueInfo> Session::Impl::infer_outputs(std::span<const TensorType> types) const {
  std::vector<ValueInfo> inferred = foresee_outputs(model.graph, types);
  if (is_raw) {
    // Only lowering decides how many bits an output has.
    const std::shared_ptr<const Plan> plan = executable->fixed_plan(types);
    for (size_t index = 0; plan != nullptr && index < inferred.size(); ++index) {
      inferred[index].dtype = plan->outputs[index].dtype;
    }
  }
  return inferred;
}

void Session::Impl::complete_outputs() {
  if (std::ranges::count(outputs, DType::undefined, &ValueInfo::dtype) == 0) {
    return;
  }
  // A multiple of 32 passes through the strides of most vision models.
  constexpr int64_t kLikelySize = 64;
  const auto is_batch = [&](const Dimension& axis) {
    return !axis.name.empty() && std::ranges::any_of(inputs, [&](const ValueInfo& input) {
      return input.shape && !input.shape->empty() && input.shape->front().name == axis.name;
    });
  };
  bool made_up = false;
  std::vector<TensorType> types;
  for (const ValueInfo& input : inputs) {
    if (!input.shape || input.sequence) {
      return;
    }
    Shape& shape = types.emplace_back(TensorType{input.dtype}).shape;
    for (const Dimension& axis : *input.shape) {
      shape.push_back(axis.size.value_or(shape.empty() || is_batch(axis) ? 1 : kLikelySize));
      made_up = made_up || !axis.size;
    }
  }
  std::vector<ValueInfo> inferred;
  try {
    for (const TensorType& type : types) {
      check_shape(type.shape);
    }
    inferred = infer_outputs(types);
  } catch (const Error&) {
    return;  // The model does not take that size, and a run will tell.
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (is_raw && outputs[index].shape) {
      outputs[index].dtype = inferred[index].dtype;
    } else if (outputs[index].dtype == DType::undefined) {
      outputs[index] = inferred[index];
      if (made_up && outputs[index].shape) {
        std::ranges::fill(*outputs[index].shape, Dimension());
      }
    }
  }
}

}  // namespace lamina
