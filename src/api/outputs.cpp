// What can be said of a session's outputs before it runs.

#include <algorithm>

#include "api/session_impl.h"
#include "base/error.h"

namespace lamina {

std::vector<ValueInfo> Session::Impl::infer_outputs(std::span<const TensorType> types) const {
  const Graph& graph = model.graph;
  Facts facts = constant_facts(graph);
  for (size_t index = 0; index < types.size(); ++index) {
    facts[graph.inputs[index]].dtype = types[index].dtype;
    facts[graph.inputs[index]].shape = types[index].shape;
  }
  for (const Node& node : graph.nodes) {
    if (can_evaluate(node, facts)) {
      evaluate(node, facts);
    }
  }
  std::vector<ValueInfo> result = outputs;
  for (size_t index = 0; index < result.size(); ++index) {
    const Fact& fact = facts[graph.outputs[index]];
    if (fact.dtype != DType::undefined) {
      result[index].dtype = fact.dtype;
      result[index].shape.emplace();
      for (const int64_t size : fact.shape) {
        result[index].shape->push_back({size});
      }
    } else if (result[index].shape) {
      // The file's sizes come from the one run that it was exported with.
      std::ranges::fill(*result[index].shape, Dimension());
    }
  }
  return result;
}

void Session::Impl::complete_outputs() {
  if (std::ranges::count(outputs, DType::undefined, &ValueInfo::dtype) == 0) {
    return;
  }
  // A multiple of 32 passes through the strides of most vision models.
  constexpr int64_t kLikelySize = 64;
  bool made_up = false;
  std::vector<TensorType> types;
  for (const ValueInfo& input : inputs) {
    if (!input.shape) {
      return;
    }
    Shape& shape = types.emplace_back(TensorType{input.dtype}).shape;
    for (const Dimension& axis : *input.shape) {
      shape.push_back(axis.size.value_or(shape.empty() ? 1 : kLikelySize));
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
    if (outputs[index].dtype == DType::undefined) {
      outputs[index] = inferred[index];
      if (made_up && outputs[index].shape) {
        std::ranges::fill(*outputs[index].shape, Dimension());
      }
    }
  }
}

}  // namespace lamina
