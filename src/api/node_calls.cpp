#include "api/node_calls.h"

#include <algorithm>

#include "api/feeds.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/foreign.h"
#include "base/elements.h"
#include "base/error.h"
#include "base/remote.h"
#include "base/strided.h"
#include "passes/clean_up.h"
#include "runtime/layout.h"

namespace lamina {
namespace {

bool is_given(const NodeCall::Argument& argument) {
  if (argument.is_required && argument.view.dtype() == DType::undefined) {
    fail<InvalidInput>("\"{}\" is missing", argument.name);
  }
  return argument.view.dtype() != DType::undefined;
}

/// An input as a dense tensor, and the order in which that has the input's axes.
struct DenseInput {
  explicit DenseInput(const TensorView& view) : order(order_of(view.shape(), view.strides())) {
    if (view.place() != Place::host) {
      order = row_major(order.size());
      tensor = Remote::tensor(view.dtype(), view.shape(), Remote::of(view));
      return;
    }
    if (is_dense(view.shape(), view.strides())) {
      order = row_major(order.size());
    }
    Shape shape;
    Strides strides;
    for (const int axis : order) {
      shape.push_back(view.shape()[axis]);
      strides.push_back(view.strides()[axis]);
    }
    if (is_dense(shape, strides)) {
      tensor = borrow(view.dtype(), shape, view.data());
    } else {
      order = row_major(order.size());
      tensor = view.copy();
    }
  }

  /// The Transpose that gives the input back. It is a view, so kernels see the caller's strides.
  Shape permutation() const {
    Shape axes(order.size());
    for (int64_t place = 0; place < std::ssize(order); ++place) {
      axes[order[place]] = place;
    }
    return axes;
  }

  Order order;
  Tensor tensor;
};

Graph graph_of(const NodeCall& call, std::span<const DenseInput> inputs) {
  Graph graph;
  Node node{call.name, call.type, call.attributes};
  for (const NodeCall::Argument& argument : call.inputs) {
    if (!is_given(argument)) {
      node.inputs.push_back(kNoValue);
      continue;
    }
    const Shape permutation = inputs[graph.inputs.size()].permutation();
    const ValueId id = node.inputs.emplace_back(graph.add_value(argument.name));
    if (std::ranges::is_sorted(permutation)) {
      graph.inputs.push_back(id);
      continue;
    }
    const ValueId stored = graph.inputs.emplace_back(graph.add_value(argument.name + ".stored"));
    graph.nodes.push_back({argument.name, "Transpose", {{"perm", permutation}}, {stored}, {id}});
  }
  for (const NodeCall::Argument& argument : call.outputs) {
    node.outputs.push_back(
        is_given(argument) ? graph.outputs.emplace_back(graph.add_value(argument.name)) : kNoValue);
  }
  graph.nodes.push_back(std::move(node));
  clean_up(graph, {});
  return graph;
}

/// Equal for two calls only if their graphs are.
std::string key_of(const NodeCall& call, std::span<const DenseInput> inputs) {
  std::string key = call.type;
  for (const auto& [name, value] : call.attributes.all()) {
    const Shape* list = std::get_if<Shape>(&value);
    key += list != nullptr ? to_string(*list) : std::to_string(std::get<int64_t>(value));
  }
  for (const auto* arguments : {&call.inputs, &call.outputs}) {
    for (const NodeCall::Argument& argument : *arguments) {
      key += is_given(argument) ? '+' : '-';
    }
  }
  for (const DenseInput& input : inputs) {
    key += to_string(input.permutation());
  }
  return key;
}

/// For the caller's CUDA memory, the view with its address and strides.
const TensorView& located(const TensorView& view) {
  const gpu::Foreign* foreign = gpu::Foreign::of(view);
  return foreign != nullptr ? foreign->view : view;
}

/// Borrows a dense view on the host, or any view on a device.
Tensor as_tensor(const TensorView& view) {
  return view.place() == Place::host ? borrow(view.dtype(), view.shape(), view.data())
                                     : Remote::tensor(view.dtype(), view.shape(), Remote::of(view));
}

void check_result(const NodeCall::Argument& output, const TensorType& type, const Target& target) {
  const std::string& name = output.name;
  const TensorView& view = located(output.view);
  if (view.dtype() != type.dtype || view.shape() != type.shape) {
    fail<InvalidInput>("the buffer for \"{}\" must be {} {}, not {} {}", name, name_of(type.dtype),
                       to_string(type.shape), name_of(view.dtype()), to_string(view.shape()));
  }
  if (!view.writable() || view.place() != Place::host) {
    fail<InvalidInput>("the buffer for \"{}\" must be writable, and the caller's own", name);
  }
  const Accelerator* device = target.accelerator();
  if (output.view.place() != Place::host &&
      (device == nullptr || !device->holds(as_tensor(output.view)))) {
    fail<InvalidInput>("the buffer for \"{}\" is on a CUDA device that this does not run on", name);
  }
  for (size_t axis = 0; axis < type.shape.size() && element_count(type.shape) > 0; ++axis) {
    if (view.strides()[axis] == 0 && type.shape[axis] > 1) {
      fail<InvalidInput>("the buffer for \"{}\" repeats its elements along axis {}", name, axis);
    }
  }
}

/// The addresses from a view's lowest byte to just past its highest.
std::pair<std::intptr_t, std::intptr_t> bounds_of(const TensorView& given) {
  const TensorView& view = located(given);
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  auto low = reinterpret_cast<std::intptr_t>(view.data());
  std::intptr_t high = low + size;
  for (size_t axis = 0; axis < view.shape().size(); ++axis) {
    const int64_t reach = (view.shape()[axis] - 1) * view.strides()[axis] * size;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

bool can_write_directly(const NodeCall::Argument& output, const NodeCall& call) {
  const auto own = bounds_of(output.view);
  const auto overlaps = [&](const NodeCall::Argument& other) {
    return &other != &output && is_given(other) && own.first < bounds_of(other.view).second &&
           bounds_of(other.view).first < own.second;
  };
  return is_dense(output.view.shape(), output.view.strides()) &&
         std::ranges::none_of(call.inputs, overlaps) &&
         std::ranges::none_of(call.outputs, overlaps);
}

void deliver_result(const Tensor& result, const TensorView& view, const Target& target) {
  if (const gpu::Foreign* foreign = gpu::Foreign::of(view)) {
    if (gpu::Foreign::of(result) != foreign) {
      gpu::write_foreign(*target.backends[0], result, *foreign);
    }
  } else if (result.data() != view.data()) {
    copy_strided(view.shape(), size_of(view.dtype()), result.data(), dense_strides(view.shape()),
                 const_cast<void*>(view.data()), view.strides());
  }
}

}  // namespace

const Executable& NodeCalls::executable(const std::string& key, FunctionRef<Graph()> make_graph) {
  const auto executables = executables_.lock();
  const auto found = executables->find(key);
  return found != executables->end()
             ? found->second
             : executables->try_emplace(key, make_graph(), target_).first->second;
}

void NodeCalls::run_in_place(const Plan& plan, std::span<const Tensor> inputs,
                             std::span<const Tensor> outputs) {
  std::vector<void*> data;
  for (const std::span<const Tensor> tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      data.push_back(tensor.data());
    }
  }
  idle_contexts_.lend([&](Context& context) {
    context.execute(plan, std::span(data).first(inputs.size()),
                    std::span(data).subspan(inputs.size()));
  });
}

void NodeCalls::run(const NodeCall& call) {
  std::vector<const NodeCall::Argument*> wanted;
  for (const NodeCall::Argument& output : call.outputs) {
    if (is_given(output)) {
      check_address(output.view, output.name);
      wanted.push_back(&output);
    }
  }
  if (wanted.empty()) {
    return;
  }
  std::vector<DenseInput> dense;
  std::vector<Tensor> inputs;
  std::vector<TensorType> types;
  for (const NodeCall::Argument& input : call.inputs) {
    if (is_given(input)) {
      check_address(input.view, input.name);
      const Tensor& tensor = inputs.emplace_back(dense.emplace_back(input.view).tensor);
      types.push_back({tensor.dtype(), tensor.shape()});
    }
  }
  const Executable& program =
      executable(key_of(call, dense), [&] { return graph_of(call, dense); });
  const std::shared_ptr<const Plan> plan = program.fixed_plan(types);
  // Where each result can go at once.
  std::vector<Tensor> homes(wanted.size());
  Executable::Staying staying(wanted.size());
  for (size_t index = 0; index < wanted.size() && plan != nullptr; ++index) {
    const NodeCall::Argument& output = *wanted[index];
    check_result(output, plan->outputs[index], target_);
    homes[index] = can_write_directly(output, call) ? as_tensor(output.view) : Tensor();
    staying[index] = output.view.place() != Place::host;
  }
  const auto is_on_host = [](const Tensor& input) { return input.place() == Place::host; };
  std::vector<Tensor> results;
  if (plan != nullptr && std::ranges::all_of(inputs, is_on_host) &&
      std::ranges::count(staying, true) == 0) {
    results.reserve(wanted.size());
    for (const TensorType& type : plan->outputs) {
      const Tensor& home = homes[results.size()];
      results.push_back(home ? home : Tensor(type.dtype, type.shape));
    }
    run_in_place(*plan, inputs, results);
  } else {
    results = program.run(inputs, {.homes = homes}, staying);
  }
  for (size_t index = 0; index < wanted.size(); ++index) {
    check_result(*wanted[index], {results[index].dtype(), results[index].shape()}, target_);
    deliver_result(results[index], wanted[index]->view, target_);
  }
}

}  // namespace lamina
