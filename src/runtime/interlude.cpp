#include "runtime/interlude.h"

#include "base/error.h"
#include "base/watch.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "runtime/branches.h"
#include "runtime/executable.h"
#include "runtime/loops.h"

namespace lamina {
namespace {

/// Gives the node the kernel of the first backend that has one, and says which that is.
const Backend* assign_kernel(Node& node, const Target& target) {
  // Loops and sequences are the runtime's own work on any backend.
  if (operator_as<Repetition>(node) != nullptr || operator_as<ContainerOperator>(node) != nullptr) {
    return target.backends[0].get();
  }
  for (const auto& backend : target.backends) {
    if (auto kernel = backend->eager_kernel(node)) {
      node.op = std::move(kernel);
      return backend.get();
    }
  }
  return nullptr;
}

}  // namespace

Interlude::Interlude(Graph graph, const Target& target)
    : backend_(assign_kernel(graph.nodes[0], target)),
      graph_(std::make_shared<const Graph>(std::move(graph))),
      node_(graph_->nodes[0]),
      target_(target) {
  if (const auto* repetition = operator_as<Repetition>(node_)) {
    body_ = std::make_unique<Executable>(*repetition->body, target);
  }
  if (backend_ != target.backends[0].get() && target.backends[0]->is_in_integers() &&
      target.backends.size() > 1) {
    target.warn(fmt::format("the {} backend has no kernel for {}, so that runs in float",
                            target.backends[0]->name(), node_.label()));
  }
}

Interlude::~Interlude() = default;

std::shared_ptr<const Plan> Interlude::describe(const Facts& facts) const {
  Step step{.kernel = node_.type,
            .backend = backend_ == nullptr ? "reference" : backend_->name(),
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
  if (backend_ == nullptr && target_.backends.back()->name() != "reference") {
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
  check_stop();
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
