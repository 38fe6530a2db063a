#include "onnx/rewrite.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/error.h"
#include "onnx/tensors.h"

namespace lamina::onnx {
namespace {

bool names_a_type(std::string_view attribute) {
  return attribute == "to" || attribute == "dtype" || attribute == "output_dtype" ||
         attribute == "output_datatype";
}

bool is_other_float(DType dtype) {
  return is_floating(dtype) && dtype != DType::float32;
}

bool may_bring_other_float(std::string_view name, const Attribute& attribute) {
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
    return is_other_float(tensor->dtype());
  }
  if (const auto* type = std::get_if<std::int64_t>(&attribute)) {
    return names_a_type(name) && is_other_float(to_dtype(*type));
  }
  return std::holds_alternative<std::shared_ptr<const Graph>>(attribute);
}

/// A type enters a graph through an input, a constant or an attribute. The inputs of a loop's body,
/// and the values that it captures, need not declare theirs.
bool has_only_float32(const Graph& graph, const Uses& uses) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes.all()) {
      if (may_bring_other_float(name, attribute)) {
        return false;
      }
    }
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph.values[id];
    const bool is_given =
        !value.constant && uses.writer(id) == Uses::kNone && !uses.readers(id).empty();
    if ((is_given && value.info.dtype == DType::undefined) || is_other_float(value.info.dtype) ||
        is_other_float(value.constant.dtype())) {
      return false;
    }
  }
  return true;
}

void drop_trailing_absent(std::vector<ValueId>& values) {
  while (!values.empty() && values.back() == kNoValue) {
    values.pop_back();
  }
}

}  // namespace

Rewrite::Rewrite(Draft& draft)
    : draft_(draft), uses_(draft.graph), only_float32_(has_only_float32(draft.graph, uses_)) {}

void Rewrite::start(Node current) {
  node = std::move(current);
  drop_trailing_absent(node.outputs);
}

void Rewrite::finish() {
  drop_trailing_absent(node.inputs);
  draft_.graph.nodes.push_back(std::move(node));
  std::ranges::move(following_, std::back_inserter(draft_.graph.nodes));
  following_.clear();
}

ValueId Rewrite::input(std::size_t index) const {
  if (node.input(index) == kNoValue) {
    fail<InvalidModel>("input {} is missing", index);
  }
  return node.inputs[index];
}

void Rewrite::set_input(std::size_t index, ValueId id) {
  node.inputs.resize(std::max(node.inputs.size(), index + 1), kNoValue);
  node.inputs[index] = id;
}

ValueId Rewrite::constant(const std::string& role, Tensor tensor) {
  return draft_.add_value(node.name + "/" + role, std::move(tensor));
}

ValueId Rewrite::integers(const std::string& role, const std::vector<std::int64_t>& list) {
  return constant(role, make_tensor({std::ssize(list)}, list));
}

ValueId Rewrite::scalar_like_data(const std::string& role, float value) {
  const ValueId data = input(0);
  // Converters of precision leave stale declarations behind, so only an input's is trusted.
  const DType declared = graph().values[data].info.dtype;
  const bool is_known = is_floating(declared) && std::ranges::count(graph().inputs, data) > 0;
  const Tensor scalar(is_known ? declared : DType::float32, {});
  store(std::array<double, 1>{value}, scalar);
  const ValueId id = constant(role, scalar);
  return is_known || only_float32_ ? id : before("CastLike", {id, data});
}

ValueId Rewrite::before(const std::string& type, std::vector<ValueId> inputs,
                        Attributes attributes) {
  const ValueId result = draft_.add_value(node.name + "/" + type);
  draft_.graph.nodes.push_back({.name = graph().name(result),
                                .type = type,
                                .attributes = std::move(attributes),
                                .inputs = std::move(inputs),
                                .outputs = {result},
                                .origins = node.origins,
                                .conditions = node.conditions});
  return result;
}

void Rewrite::after(std::size_t output, const std::string& type, ValueId second_input) {
  if (output >= node.outputs.size() || node.outputs[output] == kNoValue) {
    fail<InvalidModel>("output {} is missing", output);
  }
  const ValueId between = draft_.add_value(node.name + "/" + node.type);
  following_.push_back({.name = graph().name(between),
                        .type = type,
                        .inputs = {between, second_input},
                        .outputs = {node.outputs[output]},
                        .origins = node.origins,
                        .conditions = node.conditions});
  node.outputs[output] = between;
}

}  // namespace lamina::onnx
