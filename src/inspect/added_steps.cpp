#include "inspect/added_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace lamina {
namespace {

/// The next step that touches what this one makes.
std::optional<size_t> find_served_step(const Plan& plan, size_t index) {
  const Step& step = *plan.steps[index];
  std::vector<int> made = step.outputs.empty() ? step.workspaces : std::vector<int>();
  for (const Binding& output : step.outputs) {
    made.push_back(output.placement.address.buffer);
  }
  for (size_t later = index + 1; later < plan.steps.size(); ++later) {
    bool touches = false;
    plan.steps[later]->for_each_buffer(
        [&](int buffer) { touches = touches || std::ranges::count(made, buffer) > 0; });
    if (touches) {
      return later;
    }
  }
  return std::nullopt;
}

bool is_stretched(const Binding& binding) {
  for (size_t axis = 0; axis < binding.type.shape.size(); ++axis) {
    if (binding.type.shape[axis] > 1 && binding.placement.strides[axis] == 0) {
      return true;
    }
  }
  return false;
}

/// Such as "with its channels last".
std::string layout_in_words(const Binding& binding) {
  Shape shape = binding.type.shape;
  Strides strides = binding.placement.strides;
  if (is_dense(shape, strides)) {
    return "in row-major order";
  }
  if (shape.size() > 2) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
    if (is_dense(shape, strides)) {
      return "with its channels last";
    }
    shape.back() = round_up(shape.back(), 4);
    if (is_dense(shape, strides)) {
      return "with its channels last, in fours";
    }
  }
  return "with strides " + to_string(binding.placement.strides);
}

std::string why_delivered(const Plan& plan, const Binding& from) {
  const Buffer::Role role = plan.buffers[from.placement.address.buffer].role;
  const std::string state = role == Buffer::Role::input      ? "an input's memory holds it"
                            : role == Buffer::Role::constant ? "it is known before the run"
                            : role == Buffer::Role::output   ? "another output's memory holds it"
                            : is_dense(from.type.shape, from.placement.strides)
                                ? "it lies inside a larger tensor"
                                : fmt::format("it lies {}", layout_in_words(from));
  return fmt::format("the output \"{}\" must be delivered dense in its own memory, and {}",
                     plan.graph->name(from.value), state);
}

}  // namespace

std::string why_added(const Plan& plan, size_t index, size_t first_step) {
  const Step& step = *plan.steps[index];
  const std::optional<size_t> served = find_served_step(plan, index);
  const std::string reader =
      served ? fmt::format("step {} ({})", first_step + *served, plan.steps[*served]->kernel)
             : "the output";
  if (step.inputs.empty()) {
    return fmt::format("{} needs it", reader);
  }
  const Binding& from = step.inputs[0];
  const std::string& name = plan.graph->name(from.value);
  if (step.outputs.empty()) {
    return fmt::format("{} needs \"{}\" packed, which is done in each run since it is no constant",
                       reader, name);
  }
  const Binding& to = step.outputs[0];
  const Side side = plan.buffers[to.placement.address.buffer].side;
  if (side != plan.buffers[from.placement.address.buffer].side) {
    return fmt::format("{} needs \"{}\" {}", served ? reader : "the caller", name,
                       side == Side::device ? "on the device" : "in host memory");
  }
  if (from.type.dtype != to.type.dtype) {
    return fmt::format("{} needs \"{}\" in {}", reader, name, name_of(to.type.dtype));
  }
  const bool is_delivery =
      plan.buffers[to.placement.address.buffer].role == Buffer::Role::output && !served;
  if (is_delivery) {
    return why_delivered(plan, from);
  }
  if (is_stretched(from)) {
    return fmt::format("{} needs \"{}\" written out as {}", reader, name, to_string(to.type.shape));
  }
  return fmt::format("{} needs \"{}\" {}, and it lies {}", reader, name, layout_in_words(to),
                     layout_in_words(from));
}

}  // namespace lamina
