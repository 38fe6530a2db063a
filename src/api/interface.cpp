#include "api/interface.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "api/feeds.h"
#include "base/elements.h"
#include "base/error.h"

namespace lamina {
namespace {

/// Floats round; any other change of value is an error.
Tensor adopt_type(const Tensor& numbers, const ValueInfo& input) {
  Shape shape = numbers.shape();
  if (shape.empty() && input.shape) {
    shape.assign(input.shape->size(), 1);
  }
  Tensor result(input.dtype, std::move(shape));
  const std::vector<double> wanted = to_doubles(numbers);
  if (is_floating(numbers.dtype()) || is_floating(input.dtype)) {
    store(wanted, result);
  } else {
    store(to_integers(numbers), result);
  }
  const std::vector<double> stored = to_doubles(result);
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (is_floating(input.dtype) ? std::isfinite(stored[index]) != std::isfinite(wanted[index])
                                 : stored[index] != wanted[index]) {
      fail<InvalidInput>("the model takes \"{}\" as {}, which cannot hold {}", input.name,
                         name_of(input.dtype), wanted[index]);
    }
  }
  return result;
}

Tensor checked_constant(const Constant& constant, const ValueInfo& input) {
  if (input.sequence || !constant.value || constant.value.dtype() == DType::sequence) {
    fail<InvalidInput>("only a tensor can be fixed, and \"{}\" is none", input.name);
  }
  Tensor value = constant.untyped && input.dtype != DType::undefined
                     ? adopt_type(constant.value, input)
                     : TensorView(constant.value).copy();
  find_feed({{input.name, value}}, input);
  return value;
}

}  // namespace

void fix_inputs(Graph& graph, const Named<Constant>& constants) {
  try {
    Named<Shape> names;
    for (const auto& [name, constant] : constants) {
      names.add(name, {});
    }
    check_names(names, declarations(graph, graph.inputs), "input");
    for (const ValueId id : graph.inputs) {
      if (const Constant* constant = constants.find(graph.name(id))) {
        graph.values[id].constant = checked_constant(*constant, graph.values[id].info);
      }
    }
  } catch (const Error&) {
    rethrow_with_context("constants");
  }
  std::erase_if(graph.inputs, [&](ValueId id) { return static_cast<bool>(graph.constant(id)); });
}

void select_outputs(Graph& graph, const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, ValueId> ids;
  const Uses uses(graph);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].constant || uses.writer(id) != Uses::kNone ||
        std::ranges::count(graph.inputs, id) > 0) {
      ids.try_emplace(graph.name(id), id);
    }
  }
  graph.outputs.clear();
  for (const std::string& name : names) {
    if (!ids.contains(name)) {
      fail<InvalidInput>("outputs: the model has no tensor \"{}\"", name);
    }
    if (std::ranges::count(graph.outputs, ids[name]) > 0) {
      fail<InvalidInput>("outputs: \"{}\" is given twice", name);
    }
    graph.outputs.push_back(ids[name]);
  }
}

std::vector<ValueInfo> declarations(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<ValueInfo> values;
  values.reserve(ids.size());
  for (const ValueId id : ids) {
    values.push_back(graph.values[id].info);
  }
  return values;
}

std::vector<ValueInfo> declarations_of_needs(const Graph& graph) {
  std::vector<ValueInfo> inputs = declarations(graph, graph.inputs);
  const Uses uses(graph);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ValueId id = graph.inputs[index];
    if (uses.readers(id).empty() && !uses.is_output(id)) {
      inputs[index].optional = true;
    }
  }
  return inputs;
}

}  // namespace lamina
