#include "inspect/verifier.h"

#include <algorithm>
#include <future>

#include "base/remote.h"
#include "inspect/difference.h"
#include "inspect/integer_steps.h"
#include "lamina/error.h"
#include "ops/control.h"
#include "ops/registry.h"

namespace lamina {
namespace {

/// The oracle's own values for those that a step wrote. Where it has none, as for a random draw or
/// after it went another way at a branch, it goes on from the step's.
std::vector<Tensor> follow(Oracle& pure, const Results& results) {
  std::optional<Derivation> derivation;
  try {
    derivation = pure.derive(results.ids);
  } catch (const Error&) {
    derivation.reset();
  }
  std::vector<Tensor> own = results.tensors;
  for (size_t index = 0; index < own.size(); ++index) {
    own[index] = derivation ? derivation->facts.at(results.ids[index]).value : own[index];
    pure.hold(results.ids[index], own[index]);
  }
  return own;
}

}  // namespace

void Verifier::start(const Graph& original, std::span<const ValueId> ids,
                     std::span<const Tensor> inputs) {
  Level& level = levels_.emplace_back(original);
  for (size_t index = 0; index < ids.size(); ++index) {
    const Tensor input = on_host(inputs[index]);
    level.local.hold(ids[index], input);
    level.pure.hold(ids[index], input);
  }
}

void Verifier::finish() {
  if (levels_.size() > 1) {
    levels_.pop_back();
  }
}

void Verifier::enter(const std::shared_ptr<const Plan>& plan) {
  plan_ = plan;
  next_step_ = 0;
  unchecked_writers_.clear();
  for (const std::shared_ptr<const Plan>& known : plans) {
    if (are_alike(*known, *plan)) {
      return;
    }
    next_step_ += known->steps.size();
  }
  plans.push_back(plan);
  findings.resize(next_step_ + plan->steps.size());
}

void Verifier::see(const Step& step, Reader read) {
  const Graph& graph = *plan_->graph;
  Results results;
  if (step.inputs.size() == 1 && step.outputs.size() == 1 &&
      step.inputs[0].value == step.outputs[0].value) {
    record(next_step_++, examine_copy(step, read), results);
    return;
  }
  // A view computes nothing. If it is the first to show a step's result as a value of the file,
  // that step answers for it.
  const size_t own = next_step_++;
  const auto shown = !step.run && step.inputs.size() == 1
                         ? unchecked_writers_.find(step.inputs[0].value)
                         : unchecked_writers_.end();
  const size_t answering = shown != unchecked_writers_.end() ? shown->second : own;
  for (const Binding& binding : step.outputs) {
    const ValueId id = graph.values[binding.value].original;
    if (id != kNoValue) {
      results.ids.push_back(id);
      results.tensors.push_back(as_real(graph, binding.value, read(binding)));
    } else {
      unchecked_writers_[binding.value] = answering;
    }
  }
  results.resolution = resolution_of(graph, step);
  const bool is_inside_node = results.ids.empty() && graph.in_floats && step.run;
  record(answering, is_inside_node ? examine_inside_node(step, read) : examine(results, true),
         results);
  findings[own].accumulated_error = findings[answering].accumulated_error;
}

void Verifier::learn(const std::shared_ptr<const Plan>& plan, const Facts& facts) {
  const Node& node = plan->graph->nodes[0];
  Results results;
  for (const ValueId id : node.writes()) {
    if (plan->graph->values[id].original != kNoValue) {
      results.ids.push_back(plan->graph->values[id].original);
      results.tensors.push_back(facts[id].value);
    }
  }
  enter(plan);
  // The steps of a loop's body have been judged, and the loop would add up their errors.
  record(next_step_, examine(results, operator_as<Repetition>(node) == nullptr), results);
}

Finding Verifier::examine_output(size_t index, const Tensor& output) {
  return examine({{levels_.back().local.graph().outputs[index]}, {output}}, true);
}

Finding Verifier::examine_inside_node(const Step& step, Reader read) {
  const Graph& graph = *plan_->graph;
  const auto is_unknown = [&](const Binding& binding) {
    return graph.values[binding.value].in_floats == kNoValue && !graph.constant(binding.value);
  };
  if (is_unknown(step.outputs[0]) || std::ranges::any_of(step.inputs, is_unknown)) {
    return {};
  }
  Oracle& oracle = floats_.try_emplace(plan_->graph, graph).first->second.oracle;
  for (const Binding& input : step.inputs) {
    if (const ValueId id = graph.values[input.value].in_floats; id != kNoValue) {
      oracle.hold(id, as_real(graph, input.value, read(input)));
    }
  }
  const Binding& output = step.outputs[0];
  const Results results{{graph.values[output.value].in_floats},
                        {as_real(graph, output.value, read(output))},
                        resolution_of(graph, step)};
  Finding finding{.judgement = judge(oracle, results, tolerance_, precision_),
                  .is_inside_node = true};
  // Its nodes are not the file's, so they cannot be written as a reduced one.
  finding.judgement.derivation = {};
  return finding;
}

Finding Verifier::examine_copy(const Step& step, Reader read) {
  const ValueId id = step.inputs[0].value;
  const Tensor from = read(step.inputs[0]);
  const Tensor to = read(step.outputs[0]);
  const double error = relative_error(to, from);
  const bool rounds =
      from.dtype() == DType::float32 &&
      plan_->buffers[step.outputs[0].placement.address.buffer].stored == DType::float16;
  const double allowed = rounds ? tolerance_.value_or(tolerance_of(DType::float16)) : 0;
  return {{.is_checked = true,
           .is_ok = error <= allowed,
           .error = error,
           .tolerance = allowed,
           .reason = error <= allowed ? "" : describe_difference(plan_->graph->name(id), to, from)},
          levels_.back().accumulated[plan_->graph->values[id].original],
          has_non_finite(to)};
}

Finding Verifier::examine(const Results& results, bool is_judged) {
  Level& level = levels_.back();
  std::future<std::vector<Tensor>> following =
      std::async(threads_ > 1 ? std::launch::async : std::launch::deferred,
                 [&] { return follow(level.pure, results); });
  Finding finding{is_judged ? judge(level.local, results, tolerance_, precision_) : Judgement()};
  const std::vector<Tensor> pure = following.get();
  for (size_t index = 0; index < pure.size(); ++index) {
    const Tensor& got = results.tensors[index];
    const double accumulated = relative_error(got, pure[index], finding.judgement.floor);
    level.accumulated[results.ids[index]] = accumulated;
    finding.accumulated_error = std::max(finding.accumulated_error, accumulated);
    finding.has_non_finite = finding.has_non_finite || has_non_finite(got);
    // A backend may compute in more bits than the file.
    if (got.dtype() == DType::float32 && is_half(pure[index].dtype())) {
      level.local.hold(results.ids[index], converted(got, pure[index].dtype()));
      level.local.hold_unrounded(results.ids[index], got);
    } else {
      level.local.hold(results.ids[index], got);
    }
  }
  return finding;
}

void Verifier::record(size_t step, Finding finding, const Results& results) {
  Judgement& judgement = finding.judgement;
  Derivation derivation = std::exchange(judgement.derivation, {});
  if (!judgement.is_ok && !first_fault) {
    first_fault = {step, &levels_.back().local.graph(), std::move(derivation), results.ids};
  }
  if (finding.has_non_finite && !first_non_finite) {
    first_non_finite = step;
  }
  Finding& known = findings[step];
  known.accumulated_error = std::max(known.accumulated_error, finding.accumulated_error);
  known.has_non_finite = known.has_non_finite || finding.has_non_finite;
  known.is_inside_node = finding.is_inside_node;
  const auto severity = [](const Judgement& of) {
    return std::tuple(!of.is_ok, of.is_checked, of.error);
  };
  if (severity(judgement) > severity(known.judgement)) {
    known.judgement = std::move(judgement);
  }
}

}  // namespace lamina
