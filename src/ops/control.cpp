#include "ops/control.h"

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

std::vector<Scan::Track> read_tracks(const Node& node, const std::string& side, int64_t count) {
  const auto list = [&](const std::string& name) {
    Shape values = node.attributes.get<Shape>(name, Shape(count, 0));
    if (std::ssize(values) != count) {
      fail<InvalidModel>("the attribute \"{}\" must have {} entries, not {}", name, count,
                         values.size());
    }
    return values;
  };
  const Shape axes = list("scan_" + side + "_axes");
  const Shape directions = list("scan_" + side + "_directions");
  std::vector<Scan::Track> tracks(count);
  for (int64_t index = 0; index < count; ++index) {
    tracks[index] = {axes[index], within("directions", directions[index], 0, 1) == 1};
  }
  return tracks;
}

/// The node's own outputs are the body's, but for `skipped` at their front.
void check_body_outputs(const Node& node, const Graph& body, int64_t states, int64_t skipped) {
  const int64_t least = std::max(states, std::ssize(node.outputs)) + skipped;
  if (std::ssize(body.outputs) < least) {
    fail<InvalidModel>("its body has {} outputs, but needs {}", body.outputs.size(), least);
  }
}

}  // namespace

std::vector<TensorType> ControlFlow::infer(const Arguments& /*inputs*/) const {
  throw Error("internal error: control flow has no shape rule");
}

void ControlFlow::run(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  throw Error("internal error: control flow is part of a plan");
}

bool is_true(const Tensor& condition, std::string_view name) {
  if (condition.dtype() != DType::boolean || condition.size() != 1) {
    fail<InvalidInput>("the condition \"{}\" must be one bool, not {} {}", name,
                       name_of(condition.dtype()), to_string(condition.shape()));
  }
  return *static_cast<const std::uint8_t*>(condition.data()) != 0;
}

Repetition::Repetition(const Node& node)
    : body(node.attributes.get<std::shared_ptr<const Graph>>("body")),
      captures(within("captures", node.attributes.get<int64_t>("captures"), 0,
                      std::ssize(node.inputs))) {
  // The reader drops optional inputs from the end.
  const size_t given = std::max<size_t>(node.inputs.size(), node.type == "Loop" ? 2 : 0);
  if (body->inputs.size() != given) {
    fail<InvalidModel>("its body has {} inputs, but is given {}",
                       std::ssize(body->inputs) - captures, std::ssize(node.inputs) - captures);
  }
}

Loop::Loop(const Node& node) : Repetition(node), states(std::ssize(body->inputs) - captures - 2) {
  check_body_outputs(node, *body, states, 1);
  for (size_t index = 2; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == kNoValue) {
      fail<InvalidModel>("its input {} is missing", index);
    }
  }
}

Scan::Scan(const Node& node) : Repetition(node) {
  const int64_t own = std::ssize(node.inputs) - captures;
  states = own - within("num_scan_inputs", node.attributes.get<int64_t>("num_scan_inputs"), 1, own);
  check_body_outputs(node, *body, states, 0);
  inputs = read_tracks(node, "input", own - states);
  outputs = read_tracks(node, "output", std::ssize(body->outputs) - states);
}

SequenceMap::SequenceMap(const Node& node) : Repetition(node) {
  check_body_outputs(node, *body, 0, 0);
}

Family control_operators() {
  // Any number, of which some are optional.
  constexpr size_t kMany = kAnyNumber - 1;
  return {
      {"If", 3, 3, 1, factory<Merge>},
      {"Loop", 0, kMany, kAnyNumber, factory<Loop>},
      {"Scan", 1, kAnyNumber, kAnyNumber, factory<Scan>},
      {"SequenceMap", 1, kAnyNumber, kAnyNumber, factory<SequenceMap>},
  };
}

}  // namespace lamina
