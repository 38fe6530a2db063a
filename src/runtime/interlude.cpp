#include "runtime/interlude.h"

#include "base/error.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "runtime/branches.h"
#include "runtime/executable.h"
#include "runtime/loops.h"

namespace lamina {

Interlude::Interlude(Graph graph, const Target& target)
    : graph_(std::make_shared<const Graph>(std::move(graph))),
      node_(graph_->nodes[0]),
      target_(target),
      is_plain_(operator_as<Repetition>(node_) == nullptr &&
                operator_as<ContainerOperator>(node_) == nullptr) {
  if (const auto* repetition = operator_as<Repetition>(node_)) {
    body_ = std::make_unique<Executable>(*repetition->body, target);
  }
}

Interlude::~Interlude() = default;

std::shared_ptr<const Plan> Interlude::describe(const Facts& facts) const {
  Step step{.kernel = node_.type,
            .backend = is_plain_ ? "reference" : target_.backends[0]->name(),
            .origins = node_.origins};
  for (const ValueId id : node_.inputs) {
    if (id != kNoValue) {
      step.inputs.push_back({id, {facts[id].dtype, facts[id].shape}});
    }
  }
  return std::make_shared<const Plan>(
      Plan{.graph = graph_, .steps = {std::make_shared<const Step>(std::move(step))}});
}

void Interlude::compute(Facts& facts, const RunControl& control) const {
  if (is_plain_ && target_.backends.back()->name() != "reference") {
    fail<Unsupported>("fallback is off, and the {} backend has no kernel for {}",
                      target_.backends[0]->name(), node_.label());
  }
  std::shared_ptr<const Plan> plan;
  if (control.observer != nullptr) {
    plan = describe(facts);
    control.observer->enter(plan);
    control.observer->before(*plan->steps[0]);
  }
  if (body_ == nullptr) {
    evaluate(node_, facts);
  }
  if (plan != nullptr) {
    // A loop's time belongs to the steps of its body.
    control.observer->after(*plan->steps[0]);
  }
  if (body_ != nullptr) {
    run_loop(node_, *body_, facts, control);
  }
  if (plan != nullptr) {
    control.observer->learn(plan, facts);
  }
}

std::vector<Tensor> Interlude::run(std::span<const Tensor> inputs,
                                   const RunControl& control) const {
  control.check();
  Facts facts = constant_facts(*graph_);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ValueId id = graph_->inputs[index];
    facts[id] = fact_of(inputs[index], graph_->name(id));
  }
  if (is_taken(node_, facts)) {
    compute(facts, control);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph_->outputs.size());
  for (const ValueId id : graph_->outputs) {
    outputs.push_back(facts[id].value);
  }
  return outputs;
}

}  // namespace lamina
