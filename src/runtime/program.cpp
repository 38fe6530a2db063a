#include "runtime/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/control.h"
#include "ops/fused_attention.h"
#include "ops/registry.h"
#include "runtime/branches.h"
#include "runtime/plan_builder.h"
#include "runtime/sides.h"

namespace lamina {
namespace {

/// An undecided node may go to the device only until the device's passes are over.
const Backend* choose_backend(const Graph& graph, const Node& node, const Facts& facts,
                              const Target& target, bool is_device_open = false) {
  const bool may_use_device =
      node.side == Side::device || (is_device_open && node.side == Side::undecided);
  if (needs_step(node, facts)) {
    for (const auto& backend : target.backends) {
      if ((may_use_device || backend->accelerator() == nullptr) &&
          backend->supports(graph, node, facts)) {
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
    const bool is_device = backend->accelerator() != nullptr;
    const auto owns = [&](const Node& node) {
      return (is_device || node.side != Side::device) &&
             choose_backend(graph, node, facts, target, is_device) == backend.get();
    };
    if (is_device && target.backends.size() > 1) {
      choose_host_nodes(graph, facts, owns);
    }
    for (const Pass& pass : backend->passes(target.fuse)) {
      apply_pass(pass.name, graph, [&](Graph& same) {
        with_device_nodes_sealed(same, [&] { pass.rewrite(same, {facts, owns}); });
      });
      facts = evaluate(graph, inputs);
    }
    if (is_device) {
      for (Node& node : graph.nodes) {
        node.side = owns(node) ? Side::device : node.side;
      }
    }
  }
  graph.outputs.resize(output_count);
  return std::make_shared<const Graph>(std::move(graph));
}

std::vector<ValueId> elements_read_by(const Node& node) {
  std::vector<ValueId> ids = node.epilogue.operands;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] != kNoValue && node.op->need(index) != Need::shape &&
        operator_as<Outline>(node) == nullptr) {
      ids.push_back(node.inputs[index]);
    }
  }
  return ids;
}

/// The backend for copies in host memory.
const Backend& host_mover(const Target& target) {
  return *target.backends[target.accelerator() != nullptr && target.backends.size() > 1 ? 1 : 0];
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
      builder_(facts_, host_mover(target), target.accelerator(), target.threads, target.fuse) {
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
  const bool is_in_integers = target.backends[0]->is_in_integers();
  std::erase_if(lacking, [&](const Node* node) {
    return (is_slight(*node, facts) && !is_in_integers) ||
           target.backends[0]->supports(graph, *node, facts);
  });
  if (!lacking.empty()) {
    warning_ =
        fmt::format("the {} backend has no kernel for {}, so {}", target.backends[0]->name(),
                    list_nodes(lacking),
                    is_in_integers                    ? "that runs in float"
                    : target.accelerator() != nullptr ? "tensors travel to the processor and back"
                                                      : "plain and slow ones run");
  }
  std::vector<Side> sides;
  sides.reserve(backends_.size());
  for (const Backend* backend : backends_) {
    sides.push_back(backend == nullptr                  ? Side::undecided
                    : backend->accelerator() != nullptr ? Side::device
                                                        : Side::host);
  }
  order_ = order_by_side(builder_.uses(), graph, sides);
  for (const Fact& fact : facts) {
    forms_.emplace_back(fact);
  }
}

bool Program::fit(std::span<const Fact> inputs) {
  const Graph& graph = *facts_.graph();
  const Facts& facts = facts_.all();
  if (target_.backends[0]->serves_one_size() && !facts_.has_inputs(inputs)) {
    return false;
  }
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

void Program::compile(const Backend& backend, std::span<const Node* const> partition) {
  if (target_.accelerator() != nullptr && backend.accelerator() == nullptr) {
    // All that the host needs of the device comes first, so that one wait serves it.
    for (const Node* node : partition) {
      for (const ValueId id : elements_read_by(*node)) {
        if (!builder_.placements(id, Side::device).empty() && !facts_.all()[id].value) {
          builder_.placement(id);
        }
      }
    }
  }
  backend.compile(partition, builder_);
}

std::optional<Plan> Program::plan(std::span<const Fact> inputs) {
  if (!fit(inputs)) {
    return std::nullopt;
  }
  builder_.start();
  const Backend* backend = target_.backends[0].get();
  std::vector<const Node*> partition;
  for (const int index : order_) {
    if (backends_[index] == nullptr) {
      continue;
    }
    if (backends_[index] != backend) {
      compile(*backend, partition);
      backend = backends_[index];
      partition.clear();
    }
    partition.push_back(&facts_.graph()->nodes[index]);
  }
  compile(*backend, partition);
  Plan plan = builder_.finish();
  facts_.settle();
  return plan;
}

}  // namespace lamina
