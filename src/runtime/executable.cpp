#include "runtime/executable.h"

#include <algorithm>

#include "base/elements.h"

namespace lamina {

Executable::Executable(const Graph& graph, Target target)
    : target_(std::move(target)), value_count_(graph.values.size()) {
  for (Segment& segment : split_into_segments(graph)) {
    planners_.emplace_back(std::move(segment), target_);
  }
}

std::vector<Tensor> Executable::execute(const Plan& plan, std::span<const Tensor> inputs,
                                        const RunControl& control) const {
  std::vector<const void*> input_data;
  for (const Tensor& input : inputs) {
    input_data.push_back(input.data());
  }
  std::vector<Tensor> outputs;
  std::vector<void*> output_data;
  output_data.reserve(plan.outputs.size());
  for (const TensorType& type : plan.outputs) {
    output_data.push_back(outputs.emplace_back(type.dtype, type.shape).data());
  }
  Context context;
  if (const std::lock_guard lock(mutex_); !idle_contexts_.empty()) {
    context = std::move(idle_contexts_.back());
    idle_contexts_.pop_back();
  }
  context.execute(plan, input_data, output_data, control);
  const std::lock_guard lock(mutex_);
  idle_contexts_.push_back(std::move(context));
  return outputs;
}

std::vector<Tensor> Executable::walk(std::span<const Tensor> inputs,
                                     SegmentRunner run_segment) const {
  if (planners_.size() == 1) {
    return run_segment(planners_[0].plan(inputs), inputs);
  }
  std::vector<Tensor> values(value_count_);
  const auto keep = [&](const std::vector<ValueId>& ids, std::span<const Tensor> tensors) {
    for (size_t index = 0; index < tensors.size(); ++index) {
      values[ids[index]] = tensors[index];
    }
  };
  keep(planners_[0].segment().inputs, inputs);
  std::vector<Tensor> outputs;
  for (Planner& planner : planners_) {
    std::vector<Tensor> given;
    for (const ValueId id : planner.segment().inputs) {
      given.push_back(values[id]);
    }
    outputs = run_segment(planner.plan(given), given);
    keep(planner.segment().outputs, outputs);
  }
  return outputs;
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs,
                                    const RunControl& control) const {
  return walk(inputs, [&](const std::shared_ptr<const Plan>& plan, std::span<const Tensor> given) {
    return execute(*plan, given, control);
  });
}

std::vector<std::shared_ptr<const Plan>> Executable::plans(std::span<const Tensor> inputs) const {
  std::vector<std::shared_ptr<const Plan>> result;
  walk(inputs, [&](const std::shared_ptr<const Plan>& plan, std::span<const Tensor> given) {
    result.push_back(plan);
    return result.size() < planners_.size() ? execute(*plan, given, {}) : std::vector<Tensor>();
  });
  return result;
}

std::shared_ptr<const Plan> Executable::fixed_plan(std::span<const TensorType> inputs) const {
  const std::vector<bool>& deciding = planners_[0].segment().deciding;
  if (planners_.size() > 1 || std::count(deciding.begin(), deciding.end(), true) > 0) {
    return nullptr;
  }
  std::vector<Tensor> hollow;
  for (const TensorType& type : inputs) {
    hollow.push_back(borrow(type.dtype, type.shape, nullptr));
  }
  return planners_[0].plan(hollow);
}

}  // namespace lamina
