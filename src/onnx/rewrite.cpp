#include "onnx/rewrite.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/elements.h"
#include "base/error.h"
#include "onnx/tensors.h"

namespace lamina::onnx {
namespace {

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

bool names_a_type(std::string_view attribute) {
  return attribute == "to" || attribute == "dtype" || attribute == "output_dtype" ||
         attribute == "output_datatype";
}

Rewrite::Rewrite(Draft& draft)
    : draft_(draft), uses_(draft.graph), only_float32_(has_only_float32(draft.graph, uses_)) {}

void Rewrite::start(Node current) {
  node = std::move(current);
  drop_trailing_absent(node.outputs);
}

void Rewrite::finish() {
  std::vector<Node>& nodes = draft_.graph.nodes;
  std::ranges::move(std::exchange(preceding_, {}), std::back_inserter(nodes));
  if (!std::exchange(is_replaced_, false)) {
    drop_trailing_absent(node.inputs);
    nodes.push_back(std::move(node));
  }
  std::ranges::move(std::exchange(following_, {}), std::back_inserter(nodes));
}

Node Rewrite::sibling(const std::string& name, const std::string& type) const {
  return {.name = name, .type = type, .origins = node.origins, .conditions = node.conditions};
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
  return constant(role, to_list(list));
}

ValueId Rewrite::scalar_like(ValueId data, const std::string& role, float value) {
  // Converters of precision leave stale declarations behind, so only an input's is trusted.
  const DType declared = graph().values[data].info.dtype;
  const bool is_known = is_floating(declared) && std::ranges::count(graph().inputs, data) > 0;
  const Tensor scalar(is_known ? declared : DType::float32, {});
  store(std::array<double, 1>{value}, scalar);
  const ValueId id = constant(role, scalar);
  return is_known || only_float32_ ? id : before("CastLike", {id, data});
}

ValueId Rewrite::from_shapes(const std::string& role, std::vector<ValueId> inputs,
                             ShapeFunction function) {
  const ValueId result = before(role, std::move(inputs));
  preceding_.back().type = "ai.lamina.FromShapes";
  preceding_.back().op = make_from_shapes(std::move(function));
  return result;
}

ValueId Rewrite::reshape(ValueId data, ValueId shape) {
  return before("Reshape", {data, shape}, {{"allowzero", std::int64_t{1}}});
}

ValueId Rewrite::permute(ValueId data, ValueId order) {
  const ValueId result = before("ai.lamina.Permute", {data, order});
  preceding_.back().op = make_permute();
  return result;
}

ValueId Rewrite::before(const std::string& type, std::vector<ValueId> inputs,
                        Attributes attributes) {
  return before(1, type, std::move(inputs), std::move(attributes))[0];
}

std::vector<ValueId> Rewrite::before(std::size_t outputs, const std::string& type,
                                     std::vector<ValueId> inputs, Attributes attributes) {
  std::vector<ValueId> results(outputs);
  std::ranges::generate(results, [&] { return draft_.add_value(node.name + "/" + type); });
  Node& added = preceding_.emplace_back(sibling(graph().name(results[0]), type));
  added.attributes = std::move(attributes);
  added.inputs = std::move(inputs);
  added.outputs = results;
  drop_trailing_absent(added.inputs);
  return results;
}

void Rewrite::after(std::size_t output, const std::string& type, ValueId second_input,
                    Attributes attributes) {
  if (output >= node.outputs.size() || node.outputs[output] == kNoValue) {
    fail<InvalidModel>("output {} is missing", output);
  }
  const ValueId between = draft_.add_value(node.name + "/" + node.type);
  Node& added = following_.emplace_back(sibling(graph().name(between), type));
  added.attributes = std::move(attributes);
  added.inputs = {between, second_input};
  added.outputs = {std::exchange(node.outputs[output], between)};
}

void Rewrite::replace(std::span<const ValueId> results) {
  for (std::size_t index = 0; index < std::min(results.size(), node.outputs.size()); ++index) {
    if (results[index] == kNoValue || node.outputs[index] == kNoValue) {
      continue;
    }
    const ValueId output = std::exchange(node.outputs[index], kNoValue);
    for (Node& added : preceding_) {
      std::ranges::replace(added.inputs, results[index], output);
      std::ranges::replace(added.outputs, results[index], output);
    }
  }
  const auto left = std::ranges::find_if(node.outputs, [](ValueId id) { return id != kNoValue; });
  is_replaced_ = left == node.outputs.end();
  node.type += fmt::format(" with output {}", left - node.outputs.begin());
}

void Rewrite::refuse(std::string_view what) {
  preceding_.clear();
  node.type += fmt::format(" with {}", what);
}

}  // namespace lamina::onnx
