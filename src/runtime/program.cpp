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

void rewrite(Graph& graph, std::span<const Fact> inputs, const Target& target, Facts& facts) {
  for (const auto& backend : target.backends) {
    const auto owns = [&](const Node& node) {
      return choose_backend(graph, node, facts, target) == backend.get();
    };
    for (const Pass& pass : backend->passes(target.fuse)) {
      apply_pass(pass.name, graph, [&](Graph& same) { pass.rewrite(same, {facts, owns}); });
      facts = evaluate(graph, inputs);
    }
  }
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

Program::Program(Graph graph, std::span<const Fact> inputs, const Target& target) {
  conditions_ = take_branches(graph, inputs);
  // As outputs for the while, the conditions survive the passes.
  const size_t output_count = graph.outputs.size();
  for (const Condition& condition : conditions_) {
    graph.outputs.push_back(condition.value);
  }
  Facts facts = evaluate(graph, inputs);
  rewrite(graph, inputs, target, facts);
  graph.outputs.resize(output_count);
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
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

std::optional<Facts> Program::fit(std::span<const Fact> inputs, const Target& target) const {
  Facts facts = initial_facts(*graph_, inputs);
  const auto keeps_form = [&](ValueId id) {
    if (id == kNoValue) {
      return true;
    }
    const Fact& fact = facts[id];
    const auto is_broken = [&](const Condition& condition) {
      return condition.value == id && is_true(fact.value, fact.name) != condition.holds;
    };
    return forms_[id] == Form(fact) && std::ranges::none_of(conditions_, is_broken);
  };
  try {
    if (!std::ranges::all_of(graph_->inputs, keeps_form)) {
      return std::nullopt;
    }
    for (const Node& node : graph_->nodes) {
      evaluate(node, facts);
      if (!std::ranges::all_of(node.outputs, keeps_form)) {
        return std::nullopt;
      }
    }
  } catch (const Error&) {
    // If the inputs are at fault, the file's own nodes will say so, and better.
    return std::nullopt;
  }
  for (size_t index = 0; index < backends_.size(); ++index) {
    const Node& node = graph_->nodes[index];
    if (backends_[index] != choose_backend(*graph_, node, facts, target) ||
        (backends_[index] == nullptr && needs_step(node, facts))) {
      return std::nullopt;
    }
  }
  return facts;
}

Plan Program::plan(const Facts& facts, const Target& target) const {
  PlanBuilder builder(graph_, facts, *target.backends[0], target.threads, target.fuse);
  const Backend* backend = target.backends[0].get();
  std::vector<const Node*> partition;
  for (size_t index = 0; index < backends_.size(); ++index) {
    if (backends_[index] == nullptr) {
      continue;
    }
    if (backends_[index] != backend) {
      backend->compile(partition, builder);
      backend = backends_[index];
      partition.clear();
    }
    partition.push_back(&graph_->nodes[index]);
  }
  backend->compile(partition, builder);
  return std::move(builder).finish();
}

}  // namespace lamina
