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

std::unordered_map<std::string_view, ValueId> tensors_by_name(const Graph& graph) {
  std::unordered_map<std::string_view, ValueId> ids;
  const Uses uses(graph);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].constant || uses.writer(id) != Uses::kNone ||
        std::ranges::count(graph.inputs, id) > 0) {
      ids.try_emplace(graph.name(id), id);
    }
  }
  return ids;
}

StreamInput& stream_input_named(std::vector<StreamInput>& inputs, std::string_view option,
                                const std::string& name) {
  std::string known;
  for (StreamInput& input : inputs) {
    if (input.info.name == name) {
      return input;
    }
    known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", input.info.name);
  }
  fail<InvalidInput>("{}: the model has no input \"{}\"; it has {}", option, name,
                     known.empty() ? "none" : known);
}

void connect_state(StreamInput& input, std::span<const ValueInfo> outputs, int output) {
  const ValueInfo& source = outputs[output];
  if (input.is_state()) {
    fail<InvalidInput>("state: both \"{}\" and \"{}\" go to the input \"{}\"",
                       outputs[input.output].name, source.name, input.info.name);
  }
  if (source.dtype != DType::undefined && input.info.dtype != DType::undefined &&
      source.dtype != input.info.dtype) {
    fail<InvalidInput>("state: the output \"{}\" is {}, but the input \"{}\" is {}", source.name,
                       name_of(source.dtype), input.info.name, name_of(input.info.dtype));
  }
  input.output = output;
}

void connect_context(StreamInput& input, int64_t samples) {
  const ValueInfo& info = input.info;
  if (samples < 0 || samples > kMaxElements) {
    fail<InvalidInput>("context: \"{}\" cannot have {} samples", info.name, samples);
  }
  if (input.is_state() || input.context > 0) {
    fail<InvalidInput>("context: \"{}\" is carried from frame to frame already", info.name);
  }
  if (info.sequence || (info.shape && info.shape->empty())) {
    fail<InvalidInput>("context: the input \"{}\" has no axis of samples", info.name);
  }
  if (info.shape && info.shape->back().size.value_or(samples + 1) <= samples) {
    fail<InvalidInput>("context: {} samples leave no room for a frame in \"{}\" {}", samples,
                       info.name, declared_shape(info));
  }
  input.context = samples;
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
  std::unordered_map<std::string_view, ValueId> ids = tensors_by_name(graph);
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

void add_state_outputs(Graph& graph, const Named<std::string>& state) {
  if (state.empty()) {
    return;
  }
  const std::unordered_map<std::string_view, ValueId> ids = tensors_by_name(graph);
  const auto is_input = [&](const std::string& name) {
    return ids.contains(name) && std::ranges::count(graph.inputs, ids.at(name)) > 0;
  };
  for (const auto& [output, input] : state) {
    if (!ids.contains(output)) {
      fail<InvalidInput>("state: the model has no output \"{}\"", output);
    }
    if (is_input(output) && ids.contains(input) && !is_input(input) &&
        !graph.constant(ids.at(input))) {
      fail<InvalidInput>("state: the output comes first, so swap \"{}\" and \"{}\"", output, input);
    }
    if (state.find(output) != &input) {
      fail<InvalidInput>("state: the output \"{}\" is given twice", output);
    }
    if (std::ranges::count(graph.outputs, ids.at(output)) == 0) {
      graph.outputs.push_back(ids.at(output));
    }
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

std::vector<StreamInput> stream_inputs(const Options& options, std::span<const ValueInfo> inputs,
                                       std::span<const ValueInfo> outputs) {
  std::vector<StreamInput> result;
  result.reserve(inputs.size());
  for (const ValueInfo& input : inputs) {
    result.push_back({input});
  }
  for (const auto& [output, input] : options.state) {
    const auto source = std::ranges::find(outputs, output, &ValueInfo::name);
    if (source == outputs.end()) {
      fail<InvalidInput>("state: the model has no output \"{}\"", output);
    }
    connect_state(stream_input_named(result, "state", input), outputs,
                  static_cast<int>(source - outputs.begin()));
  }
  for (const auto& [input, samples] : options.context) {
    connect_context(stream_input_named(result, "context", input), samples);
  }
  return result;
}

}  // namespace lamina
