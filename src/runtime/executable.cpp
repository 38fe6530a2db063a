#include "runtime/executable.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/elements.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

class PlanCollector final : public StepObserver {
 public:
  void enter(const std::shared_ptr<const Plan>& plan) override {
    if (std::ranges::none_of(plans, [&](const auto& other) { return are_alike(*plan, *other); })) {
      plans.push_back(plan);
    }
  }
  void before(const Step& /*step*/) override {}
  void after(const Step& /*step*/) override {}

  std::vector<std::shared_ptr<const Plan>> plans;
};

/// An output of the plan that is a sequence or no tensor is one of its inputs.
Tensor handed_through(const Plan& plan, size_t output, std::span<const Tensor> inputs) {
  const std::vector<ValueId>& ids = plan.graph->inputs;
  const size_t index = std::ranges::find(ids, plan.graph->outputs[output]) - ids.begin();
  return index < inputs.size() ? inputs[index] : Tensor();
}

}  // namespace

bool are_alike(const Plan& a, const Plan& b) {
  return a.graph == b.graph && std::ranges::equal(a.steps, b.steps, [](auto& one, auto& other) {
           return one->kernel == other->kernel;
         });
}

Executable::Executable(const Graph& graph, Target target)
    : target_(std::move(target)), original_(graph.original) {
  original_inputs_.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    original_inputs_.push_back(graph.values[id].original);
  }
  std::unordered_map<ValueId, int> places;
  const auto place_all = [&](const std::vector<ValueId>& ids) {
    std::vector<int> result;
    result.reserve(ids.size());
    for (const ValueId id : ids) {
      const auto [entry, is_new] = places.try_emplace(id, std::ssize(table_));
      if (is_new) {
        table_.push_back(graph.constant(id));
      }
      result.push_back(entry->second);
    }
    return result;
  };
  place_all(graph.inputs);
  std::set<int> planned;
  for (Segment& segment : split_into_segments(graph)) {
    Stage& stage = stages_.emplace_back();
    stage.inputs = place_all(segment.inputs);
    stage.outputs = place_all(segment.outputs);
    is_one_plan_ = stages_.size() == 1 && segment.is_planned && segment.inputs == graph.inputs &&
                   segment.outputs == graph.outputs;
    if (segment.is_planned) {
      planned.insert(stage.outputs.begin(), stage.outputs.end());
      stage.planner = std::make_unique<Planner>(std::move(segment), target_);
    } else {
      stage.interlude = std::make_unique<Interlude>(std::move(segment.graph), target_);
    }
  }
  outputs_ = place_all(graph.outputs);
  for (const int place : outputs_) {
    fresh_.push_back(planned.contains(place));
  }
  std::set<int> needed(outputs_.begin(), outputs_.end());
  for (Stage& stage : std::views::reverse(stages_)) {
    std::ranges::copy_if(stage.inputs, std::back_inserter(stage.spent),
                         [&](int place) { return needed.insert(place).second; });
  }
}

std::vector<Tensor> Executable::execute(Planner& planner, std::span<const Tensor> inputs,
                                        const RunControl& control) const {
  const std::shared_ptr<const Plan> plan = planner.plan(inputs);
  std::vector<void*> data;
  data.reserve(inputs.size() + plan->outputs.size());
  for (const Tensor& input : inputs) {
    data.push_back(input.data());
  }
  std::vector<Tensor> outputs;
  outputs.reserve(plan->outputs.size());
  for (const TensorType& type : plan->outputs) {
    outputs.push_back(is_container(type.dtype) ? handed_through(*plan, outputs.size(), inputs)
                                               : Tensor(type.dtype, type.shape));
    data.push_back(outputs.back().data());
  }
  Context context;
  if (const std::lock_guard lock(mutex_); !idle_contexts_.empty()) {
    context = std::move(idle_contexts_.back());
    idle_contexts_.pop_back();
  }
  if (control.observer != nullptr) {
    control.observer->enter(plan);
  }
  context.execute(*plan, std::span(data).first(inputs.size()),
                  std::span(data).subspan(inputs.size()), control);
  const std::lock_guard lock(mutex_);
  idle_contexts_.push_back(std::move(context));
  return outputs;
}

std::vector<Tensor> Executable::run_sharing(std::span<const Tensor> inputs,
                                            const RunControl& control) const {
  if (control.observer == nullptr || original_ == nullptr) {
    return run_stages(inputs, control);
  }
  control.observer->start(*original_, original_inputs_, inputs);
  std::vector<Tensor> outputs = run_stages(inputs, control);
  control.observer->finish();
  return outputs;
}

std::vector<Tensor> Executable::run_stages(std::span<const Tensor> inputs,
                                           const RunControl& control) const {
  if (is_one_plan_) {
    return execute(*stages_[0].planner, inputs, control);
  }
  std::vector<Tensor> table = table_;
  std::ranges::copy(inputs, table.begin());
  const auto look_up = [&](const std::vector<int>& places) {
    std::vector<Tensor> tensors(places.size());
    std::ranges::transform(places, tensors.begin(), [&](int place) { return table[place]; });
    return tensors;
  };
  for (const Stage& stage : stages_) {
    const std::vector<Tensor> given = look_up(stage.inputs);
    std::vector<Tensor> results = stage.planner != nullptr ? execute(*stage.planner, given, control)
                                                           : stage.interlude->run(given, control);
    for (size_t index = 0; index < results.size(); ++index) {
      table[stage.outputs[index]] = std::move(results[index]);
    }
    for (const int place : stage.spent) {
      table[place] = {};
    }
  }
  return look_up(outputs_);
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs,
                                    const RunControl& control) const {
  std::vector<Tensor> outputs = run_sharing(inputs, control);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!fresh_[index] || outputs[index].dtype() == DType::sequence) {
      outputs[index] = TensorView(outputs[index]).copy();
    }
  }
  return outputs;
}

std::vector<std::shared_ptr<const Plan>> Executable::plans(std::span<const Tensor> inputs) const {
  if (is_one_plan_) {
    return {stages_[0].planner->plan(inputs)};
  }
  PlanCollector collector;
  run_sharing(inputs, {.observer = &collector});
  return std::move(collector.plans);
}

std::shared_ptr<const Plan> Executable::first_plan(std::span<const TensorType> inputs) const {
  Planner* planner = stages_[0].planner.get();
  if (planner == nullptr || std::count(planner->segment().deciding.begin(),
                                       planner->segment().deciding.end(), true) > 0) {
    return nullptr;
  }
  std::vector<Tensor> hollow;
  for (const int place : stages_[0].inputs) {
    if (is_container(inputs[place].dtype)) {
      return nullptr;
    }
    hollow.push_back(borrow(inputs[place].dtype, inputs[place].shape, nullptr));
  }
  return planner->plan(hollow);
}

std::shared_ptr<const Plan> Executable::fixed_plan(std::span<const TensorType> inputs) const {
  const std::shared_ptr<const Plan> plan = is_one_plan_ ? first_plan(inputs) : nullptr;
  const bool gives_tensors =
      plan != nullptr && std::ranges::none_of(plan->outputs, is_container, &TensorType::dtype);
  return gives_tensors ? plan : nullptr;
}

}  // namespace lamina
