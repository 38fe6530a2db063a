#include "inspect/steps.h"

#include <algorithm>
#include <set>

#include "base/elements.h"
#include "inspect/added_steps.h"
#include "inspect/integer_steps.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

/// A node that runs between plans has no buffers: it is handed whole tensors.
Buffer buffer_of(const Plan& plan, const Binding& binding) {
  const int index = binding.placement.address.buffer;
  if (index >= 0) {
    return plan.buffers[index];
  }
  return {plan.graph->constant(binding.value) ? Buffer::Role::constant : Buffer::Role::input};
}

Json describe_bindings(const Plan& plan, std::span<const Binding> bindings) {
  constexpr std::array kRoles = {"arena", "input", "output", "constant"};
  Json list = Json::array();
  for (const auto& [value, type, placement] : bindings) {
    const Buffer buffer = buffer_of(plan, {value, {}, placement});
    list.push_back(
        {{"name", plan.graph->name(value)},
         {"dtype", name_of(type.dtype)},
         {"shape", type.shape},
         {"strides", placement.strides.empty() ? dense_strides(type.shape) : placement.strides},
         {"memory", kRoles[static_cast<int>(buffer.role)]}});
    if (const double scale = plan.graph->values[value].scale;
        scale > 0 && !is_floating(type.dtype)) {
      list.back()["scale"] = scale;
    }
    if (buffer.side == Side::device) {
      list.back()["on_device"] = true;
    }
    if (buffer.side == Side::device || buffer.stored != DType::undefined) {
      list.back()["stored"] = name_of(buffer.stored);
    }
    if (buffer.role == Buffer::Role::arena) {
      list.back()["offset"] = buffer.position + placement.address.offset;
    }
  }
  return list;
}

/// For each step, the buffers that hold something while it runs, and its scratch.
std::vector<int64_t> live_bytes_of(const Plan& plan) {
  std::vector<size_t> first(plan.buffers.size(), plan.steps.size());
  std::vector<size_t> last(plan.buffers.size());
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    plan.steps[index]->for_each_buffer([&](int buffer) {
      if (buffer >= 0) {
        first[buffer] = std::min(first[buffer], index);
        last[buffer] = index;
      }
    });
  }
  std::vector<int64_t> changes(plan.steps.size() + 1);
  for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    if (plan.buffers[buffer].role == Buffer::Role::arena && first[buffer] <= last[buffer]) {
      changes[first[buffer]] += plan.buffers[buffer].bytes;
      changes[last[buffer] + 1] -= plan.buffers[buffer].bytes;
    }
  }
  std::vector<int64_t> live;
  live.reserve(plan.steps.size());
  int64_t held = 0;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    held += changes[index];
    live.push_back(held + plan.threads * plan.steps[index]->scratch_bytes);
  }
  return live;
}

/// An axis that is only stretched adds none.
int64_t distinct_bytes(const Plan& plan, const Binding& binding) {
  const Strides& strides = binding.placement.strides;
  const Buffer buffer = buffer_of(plan, binding);
  auto bytes = static_cast<int64_t>(
      size_of(buffer.stored != DType::undefined ? buffer.stored : binding.type.dtype));
  for (size_t axis = 0; axis < binding.type.shape.size(); ++axis) {
    const int64_t size = binding.type.shape[axis];
    bytes *= axis < strides.size() && strides[axis] == 0 ? std::min<int64_t>(size, 1) : size;
  }
  return bytes;
}

/// Such a step has no kernel to show for its work. A loop's work is in the steps of its body.
bool computes_between_plans(const Plan& plan) {
  return plan.buffers.empty() && operator_as<Repetition>(plan.graph->nodes[0]) == nullptr &&
         operator_as<ContainerOperator>(plan.graph->nodes[0]) == nullptr;
}

/// Whether it reads of its inputs only what it writes, such as a few rows of a table.
bool only_picks(const Model& model, const Step& step) {
  return step.flops == 0 && std::ranges::any_of(step.origins, [&](int origin) {
           const std::string& type = model.file_nodes[origin].type;
           return type.starts_with("Gather") || type == "Slice";
         });
}

}  // namespace

Traffic traffic_of(const Model& model, const Plan& plan, const Step& step) {
  Traffic traffic;
  if (!step.run && !computes_between_plans(plan)) {
    return traffic;
  }
  const auto count = [&](const Buffer& buffer, int64_t bytes) {
    (buffer.role == Buffer::Role::constant ? traffic.weights : traffic.tensors) += bytes;
  };
  int64_t written = 0;
  for (const Binding& output : step.outputs) {
    written += distinct_bytes(plan, output);
  }
  traffic.tensors = written;
  const bool picks = only_picks(model, step);
  for (const Binding& input : step.inputs) {
    const auto is_same = [&](const Binding& other) {
      return other.value == input.value && other.placement == input.placement;
    };
    const int64_t bytes = distinct_bytes(plan, input);
    if (step.kernel == "concat" &&
        input.placement.address.buffer == step.outputs[0].placement.address.buffer) {
      traffic.tensors -= bytes;  // It was computed in its place.
    } else if (&*std::ranges::find_if(step.inputs, is_same) == &input) {
      count(buffer_of(plan, input), picks ? std::min(bytes, written) : bytes);
    }
  }
  for (const int buffer : step.workspaces) {
    count(plan.buffers[buffer], plan.buffers[buffer].bytes);
  }
  return traffic;
}

Json describe_steps(const Model& model, const Plans& plans, bool with_weights) {
  Json steps = Json::array();
  for (size_t number = 0; number < plans.size(); ++number) {
    const Plan& plan = *plans[number];
    const size_t first_step = steps.size();
    const std::vector<int64_t> live_bytes = live_bytes_of(plan);
    for (size_t index = 0; index < plan.steps.size(); ++index) {
      const Step& step = *plan.steps[index];
      Json ops = Json::array();
      Json nodes = Json::array();
      for (const int origin : step.origins) {
        ops.push_back(model.file_nodes[origin].type);
        nodes.push_back(model.file_nodes[origin].name);
      }
      steps.push_back({{"kernel", step.kernel},
                       {"backend", step.backend},
                       {"ops", ops},
                       {"nodes", nodes},
                       {"inputs", describe_bindings(plan, step.inputs)},
                       {"outputs", describe_bindings(plan, step.outputs)},
                       {"flops", static_cast<int64_t>(std::min(step.flops, 0x1p62))},
                       {"bytes", traffic_of(model, plan, step).total()},
                       {"plan", number},
                       {"live_bytes", live_bytes[index]}});
      if (step.origins.empty()) {
        steps.back()["reason"] = why_added(plan, index, first_step);
      } else if (step.outputs.empty() && plan.buffers.empty()) {
        for (const ValueId id : plan.graph->nodes[0].writes()) {
          steps.back()["results"].push_back(plan.graph->name(id));
        }
      }
      describe_integer_step(plan, step, with_weights, steps.back());
    }
  }
  return steps;
}

int64_t working_bytes(const Plans& plans) {
  int64_t bytes = 0;
  for (const auto& plan : plans) {
    bytes = std::max(bytes, plan->working_bytes() + plan->device_bytes());
  }
  return bytes;
}

int64_t peak_bytes(const Plans& plans) {
  int64_t bytes = working_bytes(plans);
  std::set<const void*> counted;
  for (const auto& plan : plans) {
    for (const Buffer& buffer : plan->buffers) {
      const bool repeated = buffer.elements && !counted.insert(buffer.elements.get()).second;
      if (buffer.role != Buffer::Role::arena && !repeated) {
        bytes += buffer.bytes;
      }
    }
  }
  return bytes;
}

}  // namespace lamina
