#include "runtime/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/control.h"
#include "runtime/branches.h"
#include "runtime/plan_builder.h"

namespace lamina {
namespace {

const Backend* choose_backend(const Graph& graph, const Node& node, const Facts& facts,
                              const Target& target) {
  if (needs_step(node, facts)) {
    for (const auto& backend : target.backends) {
      if (backend->supports(graph, node, facts)) {
        return backend.get();
      }
    }
  }
  return nullptr;
}

std::shared_ptr<const Graph> rewrite(Graph graph, std::span<const Fact> inputs,
                                     const Target& target, std::span<const Condition> conditions) {
  // As outputs for the while, the conditions survive the passes.
  const size_t output_count = graph.outputs.size();
  for (const Condition& condition : conditions) {
    graph.outputs.push_back(condition.value);
  }
  Facts facts = evaluate(graph, inputs);
  for (const auto& backend : target.backends) {
    const auto owns = [&](const Node& node) {
      return choose_backend(graph, node, facts, target) == backend.get();
    };
    for (const Pass& pass : backend->passes(target.fuse)) {
      apply_pass(pass.name, graph, [&](Graph& same) { pass.rewrite(same, {facts, owns}); });
      facts = evaluate(graph, inputs);
    }
  }
  graph.outputs.resize(output_count);
  return std::make_shared<const Graph>(std::move(graph));
}

/// Whether even a plain kernel takes only microseconds, so that it is not worth a warning.
bool is_slight(const Node& node, const Facts& facts) {
  const auto is_small = [&](ValueId id) { return facts[id].size() < 4096; };
  return std::ranges::all_of(node.reads(), is_small) &&
         std::ranges::all_of(node.writes(), is_small);
}

std::string list_nodes(const std::vector<const Node*>& nodes) {
  std::map<std::string_view, std::vector<const Node*>> by_type;
  for (const Node* node : nodes) {
    by_type[node->type].push_back(node);
  }
  std::vector<std::string> parts;
  for (const auto& [type, group] : by_type) {
    const std::string more = group.size() > 1 ? fmt::format(" and {} more", group.size() - 1) : "";
    parts.push_back(group[0]->label() + more);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

Program::Form::Form(const Fact& fact) : dtype(fact.dtype), rank(fact.rank()) {
  for (int64_t axis = 0; axis < rank; ++axis) {
    single_axes[axis] = fact.shape[axis] == 1;
  }
}

Program::Program(Graph unfused, std::span<const Fact> inputs, const Target& target)
    : target_(target),
      conditions_(take_branches(unfused, inputs)),
      facts_(rewrite(std::move(unfused), inputs, target, conditions_), inputs),
      builder_(facts_, *target.backends[0], target.threads, target.fuse) {
  const Graph& graph = *facts_.graph();
  const Facts& facts = facts_.all();
  std::vector<const Node*> lacking;
  bool runnable = true;
  for (const Node& node : graph.nodes) {
    backends_.push_back(choose_backend(graph, node, facts, target));
    if (needs_step(node, facts) && backends_.back() != target.backends[0].get()) {
      lacking.push_back(&node);
      runnable = runnable && backends_.back() != nullptr;
    }
  }
  if (!runnable) {
    fail<Unsupported>("fallback is off, and the {} backend has no kernel for {}",
                      target.backends[0]->name(), list_nodes(lacking));
  }
  std::erase_if(lacking, [&](const Node* node) { return is_slight(*node, facts); });
  if (!lacking.empty()) {
    warning_ = fmt::format("the {} backend has no kernel for {}, so plain and slow ones run",
                           target.backends[0]->name(), list_nodes(lacking));
  }
  for (const Fact& fact : facts) {
    forms_.emplace_back(fact);
  }
}

bool Program::fit(std::span<const Fact> inputs) {
  const Graph& graph = *facts_.graph();
  const Facts& facts = facts_.all();
  const auto keeps_form = [&](ValueId id) {
    const auto is_broken = [&](const Condition& condition) {
      return condition.value == id && is_true(facts[id].value, facts[id].name) != condition.holds;
    };
    return forms_[id] == Form(facts[id]) && std::ranges::none_of(conditions_, is_broken);
  };
  try {
    if (!facts_.update(inputs, keeps_form)) {
      return false;
    }
  } catch (const Error&) {
    // If the inputs are at fault, the file's own nodes will say so, and better.
    return false;
  }
  for (size_t index = 0; index < backends_.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (facts_.has_changed(node) &&
        (backends_[index] != choose_backend(graph, node, facts, target_) ||
         (backends_[index] == nullptr && needs_step(node, facts)))) {
      return false;
    }
  }
  return true;
}

std::optional<Plan> Program::plan(std::span<const Fact> inputs) {
  if (!fit(inputs)) {
    return std::nullopt;
  }
  builder_.start();
  const Backend* backend = target_.backends[0].get();
  std::vector<const Node*> partition;
  for (size_t index = 0; index < backends_.size(); ++index) {
    if (backends_[index] == nullptr) {
      continue;
    }
    if (backends_[index] != backend) {
      backend->compile(partition, builder_);
      backend = backends_[index];
      partition.clear();
    }
    partition.push_back(&facts_.graph()->nodes[index]);
  }
  backend->compile(partition, builder_);
  Plan plan = builder_.finish();
  facts_.settle();
  return plan;
}

}  // namespace lamina
