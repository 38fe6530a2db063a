#include "runtime/executable.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/elements.h"
#include "base/remote.h"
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

bool is_remote(const Tensor& tensor) {
  return Remote::of(tensor) != nullptr;
}

/// Brings to the host the tensors that `may_stay` does not spare. `copies` holds the result if
/// there are any.
std::span<const Tensor> fetch_unless(std::span<const Tensor> tensors, std::vector<Tensor>& copies,
                                     FunctionRef<bool(size_t)> may_stay) {
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (is_remote(tensors[index]) && !may_stay(index)) {
      if (copies.empty()) {
        copies.assign(tensors.begin(), tensors.end());
      }
      copies[index] = on_host(tensors[index]);
    }
  }
  return copies.empty() ? tensors : copies;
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
  host_reads_.resize(table_.size());
  for (const Stage& stage : stages_) {
    for (size_t index = 0; index < stage.inputs.size(); ++index) {
      if (stage.planner == nullptr || stage.planner->segment().deciding[index]) {
        host_reads_[stage.inputs[index]] = true;
      }
    }
  }
  std::set<int> needed(outputs_.begin(), outputs_.end());
  for (Stage& stage : std::views::reverse(stages_)) {
    std::ranges::copy_if(stage.inputs, std::back_inserter(stage.spent),
                         [&](int place) { return needed.insert(place).second; });
  }
}

std::vector<Tensor> Executable::execute(Planner& planner, std::span<const Tensor> inputs,
                                        const RunControl& control, const Staying& staying) const {
  std::vector<Tensor> fetched;
  inputs = fetch_unless(inputs, fetched,
                        [&](size_t index) { return !planner.segment().deciding[index]; });
  const std::shared_ptr<const Plan> plan = planner.plan(inputs);
  const Accelerator* accelerator = plan->accelerator;
  inputs = fetch_unless(inputs, fetched, [&](size_t index) {
    return accelerator != nullptr && plan->device_inputs[index] &&
           accelerator->holds(inputs[index]);
  });
  std::vector<void*> data;
  data.reserve(inputs.size() + plan->outputs.size());
  for (const Tensor& input : inputs) {
    data.push_back(input.data());
  }
  std::vector<Tensor> outputs(plan->outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const auto& [dtype, shape] = plan->outputs[index];
    if (is_container(dtype)) {
      outputs[index] = handed_through(*plan, index, inputs);
    } else if (accelerator == nullptr || staying.empty() || !staying[index] ||
               !plan->device_outputs[index]) {
      outputs[index] = Tensor(dtype, shape);
    } else if (!control.homes.empty()) {
      outputs[index] = control.homes[index];
    }
    data.push_back(outputs[index].data());
  }
  if (control.observer != nullptr) {
    control.observer->enter(plan);
  }
  const auto run_in = [&](Context& context) {
    context.execute(*plan, std::span(data).first(inputs.size()),
                    std::span(data).subspan(inputs.size()), control, {inputs, outputs});
  };
  if (control.context != nullptr) {
    run_in(*control.context);
  } else {
    idle_contexts_.lend(run_in);
  }
  return outputs;
}

std::vector<Tensor> Executable::run_sharing(std::span<const Tensor> inputs,
                                            const RunControl& control,
                                            const Staying& staying) const {
  if (control.observer == nullptr || original_ == nullptr) {
    return run_stages(inputs, control, staying);
  }
  control.observer->start(*original_, original_inputs_, inputs);
  std::vector<Tensor> outputs = run_stages(inputs, control, staying);
  control.observer->finish();
  return outputs;
}

Executable::Staying Executable::staying_after(const Stage& stage, const Staying& outputs) const {
  Staying staying;
  if (target_.accelerator() == nullptr) {
    return staying;
  }
  for (const int place : stage.outputs) {
    bool stays = !host_reads_[place];
    for (size_t index = 0; index < outputs_.size(); ++index) {
      stays = stays && (outputs_[index] != place || (!outputs.empty() && outputs[index]));
    }
    staying.push_back(stays);
  }
  return staying;
}

std::vector<Tensor> Executable::run_stages(std::span<const Tensor> inputs,
                                           const RunControl& control,
                                           const Staying& staying) const {
  if (is_one_plan_) {
    return execute(*stages_[0].planner, inputs, control, staying);
  }
  std::vector<Tensor> table = table_;
  for (size_t place = 0; place < inputs.size(); ++place) {
    table[place] = host_reads_[place] ? on_host(inputs[place]) : inputs[place];
  }
  const auto look_up = [&](const std::vector<int>& places) {
    std::vector<Tensor> tensors(places.size());
    std::ranges::transform(places, tensors.begin(), [&](int place) { return table[place]; });
    return tensors;
  };
  for (const Stage& stage : stages_) {
    const std::vector<Tensor> given = look_up(stage.inputs);
    std::vector<Tensor> results = stage.planner != nullptr ? execute(*stage.planner, given, control,
                                                                     staying_after(stage, staying))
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

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs, const RunControl& control,
                                    const Staying& staying) const {
  std::vector<Tensor> outputs = run_sharing(inputs, control, staying);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!fresh_[index] || outputs[index].dtype() == DType::sequence) {
      outputs[index] = TensorView(outputs[index]).copy();
    }
  }
  return outputs;
}

std::vector<std::shared_ptr<const Plan>> Executable::plans(std::span<const Tensor> inputs) const {
  if (is_one_plan_) {
    std::vector<Tensor> fetched;
    return {stages_[0].planner->plan(
        fetch_unless(inputs, fetched, [&](size_t index) { return !host_reads_[index]; }))};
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

bool Executable::is_one_fixed_plan() const {
  return is_one_plan_ && std::count(host_reads_.begin(), host_reads_.end(), true) == 0;
}

std::shared_ptr<const Plan> Executable::fixed_plan(std::span<const TensorType> inputs) const {
  const std::shared_ptr<const Plan> plan = is_one_plan_ ? first_plan(inputs) : nullptr;
  const bool gives_tensors =
      plan != nullptr && std::ranges::none_of(plan->outputs, is_container, &TensorType::dtype);
  return gives_tensors ? plan : nullptr;
}

}  // namespace lamina
