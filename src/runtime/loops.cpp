#include "runtime/loops.h"

#include <algorithm>
#include <limits>

#include "base/elements.h"
#include "base/remote.h"
#include "base/watch.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "runtime/foresight.h"

namespace lamina {
namespace {

void check_trips(int64_t trips) {
  if (const int64_t limit = current_limits().loop_trips; trips > limit) {
    fail<Unsupported>("it makes more trips than the limit loop_trips allows, which is {}", limit);
  }
}

/// The trips of one loop. The body's last outputs are collected, and those before them come back as
/// inputs.
class Trips {
 public:
  /// `carried` outputs become the inputs from `first_carried` on.
  Trips(const Repetition& op, const Executable& body, const Arguments& inputs,
        int64_t first_carried, int64_t carried)
      : given(op.body->inputs.size()),
        collected(op.body->outputs.size() - carried),
        graph_(*op.body),
        body_(body),
        first_carried_(first_carried),
        carried_(carried) {
    for (size_t index = 0; index < given.size(); ++index) {
      given[index] = inputs.has(index) ? inputs[index].value : Tensor();
    }
    // What every trip needs stays on a device. Integers mostly decide shapes and branches.
    if (const Accelerator* device = body.target().accelerator()) {
      staying_.resize(op.body->outputs.size());
      for (int64_t index = 0; index < carried; ++index) {
        staying_[index] = is_floating(given[first_carried + index].dtype());
      }
      for (Tensor& capture : std::span(given).last(op.captures)) {
        capture = is_floating(capture.dtype()) ? device->mirror(capture) : capture;
      }
    }
  }

  void run(const RunControl& control) {
    check_stop();
    check_trips(++*control.trips);
    std::vector<Tensor> results = body_.run_sharing(given, control, staying_);
    std::move(results.begin(), results.begin() + carried_, given.begin() + first_carried_);
    for (size_t index = 0; index < collected.size(); ++index) {
      collected[index].push_back(on_host(results[carried_ + index]));
    }
  }

  /// One collected output, along a new axis.
  Tensor stacked(size_t index, int64_t axis) const {
    if (!collected[index].empty()) {
      return join_tensors(collected[index], axis, true);
    }
    std::vector<TensorType> types;
    types.reserve(given.size());
    for (const Tensor& tensor : given) {
      types.push_back({tensor.dtype(), tensor.shape()});
    }
    const ValueInfo item = foresee_outputs(graph_, types)[carried_ + index];
    if (item.dtype == DType::undefined) {
      fail<InvalidInput>("it makes no trip, and its body does not declare the type of \"{}\"",
                         item.name);
    }
    Shape shape;
    for (const Dimension& size : item.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(size.size.value_or(0));
    }
    shape.insert(shape.begin() + resolve_axes(std::array{axis}, std::ssize(shape) + 1)[0], 0);
    return {item.dtype, std::move(shape)};
  }

  /// The body's inputs for the next trip.
  std::vector<Tensor> given;
  std::vector<std::vector<Tensor>> collected;

 private:
  const Graph& graph_;
  const Executable& body_;
  int64_t first_carried_;
  int64_t carried_;
  Executable::Staying staying_;
};

std::vector<Tensor> repeat(const Loop& op, const Executable& body, const Arguments& inputs,
                           const RunControl& control) {
  // Some exporters declare these two with one axis, and rely on it.
  const auto shape_of = [&](size_t input) {
    const auto& declared = op.body->values[op.body->inputs[input]].info.shape;
    return Shape(declared ? declared->size() : 0, 1);
  };
  if (inputs.has(0)) {
    expect_type(inputs[0], DType::int64);
  }
  const int64_t most =
      inputs.has(0) ? integer_scalar(inputs[0]) : std::numeric_limits<int64_t>::max();
  // With a count and no first condition, the specification has the body's condition ignored.
  const bool heeds_condition = inputs.has(1) || !inputs.has(0);
  bool goes_on = !inputs.has(1) || is_true(inputs[1].value, inputs[1].name);
  if (!heeds_condition) {
    check_trips(most);
  }

  Trips trips(op, body, inputs, 1, 1 + op.states);
  const Tensor yes = make_tensor<bool>(shape_of(1), {true});
  trips.given[0] = make_tensor<int64_t>(shape_of(0), {0});
  trips.given[1] = yes;
  for (int64_t trip = 1; goes_on && trip <= most; ++trip) {
    trips.run(control);
    goes_on = !heeds_condition || is_true(trips.given[1], op.body->name(op.body->outputs[0]));
    // The last number may live on in a result, so it is not overwritten.
    trips.given[0] = make_tensor<int64_t>(trips.given[0].shape(), {trip});
    trips.given[1] = yes;
  }
  std::vector<Tensor> results(trips.given.begin() + 2, trips.given.begin() + 2 + op.states);
  for (size_t index = 0; index < trips.collected.size(); ++index) {
    results.push_back(trips.stacked(index, 0));
  }
  return results;
}

std::vector<Tensor> repeat(const Scan& op, const Executable& body, const Arguments& inputs,
                           const RunControl& control) {
  Trips trips(op, body, inputs, 0, op.states);
  Shape axes;
  int64_t length = 0;
  for (size_t index = 0; index < op.inputs.size(); ++index) {
    const Fact& input = inputs[op.states + index];
    expect_tensor(input);
    axes.push_back(resolve_axis(op.inputs[index].axis, input));
    if (index > 0 && input.shape[axes.back()] != length) {
      fail<InvalidInput>("{} must have {} steps along axis {}, as the first scanned input has",
                         input.label(), length, axes.back());
    }
    length = input.shape[axes.back()];
    // With no trip, the shape of a slice still decides those of the results.
    Shape slice = input.shape;
    slice.erase(slice.begin() + axes.back());
    trips.given[op.states + index] = borrow(input.dtype, std::move(slice), nullptr);
  }
  check_trips(length);
  for (int64_t trip = 0; trip < length; ++trip) {
    for (size_t index = 0; index < op.inputs.size(); ++index) {
      const int64_t place = op.inputs[index].reversed ? length - 1 - trip : trip;
      trips.given[op.states + index] =
          slice_tensor(inputs[op.states + index].value, axes[index], place, 1, false);
    }
    trips.run(control);
  }
  std::vector<Tensor> results(trips.given.begin(), trips.given.begin() + op.states);
  for (size_t index = 0; index < op.outputs.size(); ++index) {
    if (op.outputs[index].reversed) {
      std::ranges::reverse(trips.collected[index]);
    }
    results.push_back(trips.stacked(index, op.outputs[index].axis));
  }
  return results;
}

std::vector<Tensor> repeat(const SequenceMap& op, const Executable& body, const Arguments& inputs,
                           const RunControl& control) {
  const int64_t length = std::ssize(items_of(inputs[0]));
  std::vector<size_t> mapped;
  for (size_t index = 0; index < inputs.size() - op.captures; ++index) {
    if (inputs[index].dtype == DType::sequence) {
      if (inputs[index].size() != length) {
        fail<InvalidInput>("\"{}\" has {} items, but \"{}\" has {}", inputs[0].name, length,
                           inputs[index].name, inputs[index].size());
      }
      mapped.push_back(index);
    }
  }
  Trips trips(op, body, inputs, 0, 0);
  for (int64_t trip = 0; trip < length; ++trip) {
    for (const size_t index : mapped) {
      trips.given[index] = items_of(inputs[index])[trip];
    }
    trips.run(control);
  }
  std::vector<Tensor> results(trips.collected.size());
  std::ranges::transform(trips.collected, results.begin(), &Tensor::sequence);
  return results;
}

}  // namespace

void run_loop(const Node& node, const Executable& body, Facts& facts, const RunControl& outer) {
  int64_t trips = 0;
  RunControl control = outer;
  control.trips = outer.trips != nullptr ? outer.trips : &trips;
  const ArgumentList inputs(facts, node.inputs);
  std::vector<Tensor> results;
  try {
    if (const auto* loop = operator_as<Loop>(node)) {
      results = repeat(*loop, body, inputs, control);
    } else if (const auto* scan = operator_as<Scan>(node)) {
      results = repeat(*scan, body, inputs, control);
    } else {
      results = repeat(*operator_as<SequenceMap>(node), body, inputs, control);
    }
  } catch (const Error&) {
    rethrow_with_context(node.label());
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (const ValueId id = node.outputs[index]; id != kNoValue) {
      facts[id] = fact_of(on_host(results[index]), facts[id].name);
    }
  }
}

}  // namespace lamina
