#include "inspect/oracle.h"

#include <algorithm>
#include <ranges>

#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "passes/clean_up.h"
#include "runtime/loops.h"

namespace lamina {
namespace {

/// Looking for what to let go takes a pass over the graph, so it waits for this much.
constexpr int64_t kBytesBetweenSweeps = 32 << 20;

/// The input of a Merge that counts, once its condition is known.
size_t taken_side(const Fact& condition) {
  return is_true(condition.value, condition.name) ? 1 : 2;
}

}  // namespace

Oracle::Oracle(const Graph& graph)
    : graph_(graph),
      uses_(graph),
      facts_(constant_facts(graph)),
      knowledge_(facts_.size()),
      was_held_(facts_.size()) {
  std::ranges::transform(facts_, knowledge_.begin(), [](const Fact& fact) {
    return fact.value ? Knowledge::elements : Knowledge::nothing;
  });
}

void Oracle::hold(ValueId id, const Tensor& tensor) {
  facts_[id] = fact_of(tensor, graph_.name(id));
  knowledge_[id] = Knowledge::elements;
  was_held_[id] = true;
  bytes_since_letting_go_ += static_cast<int64_t>(tensor.bytes());
  if (bytes_since_letting_go_ > kBytesBetweenSweeps) {
    let_go();
  }
}

void Oracle::hold_unrounded(ValueId id, const Tensor& tensor) {
  if (knowledge_[id] == Knowledge::elements) {
    unrounded_[id] = tensor;
  }
}

void Oracle::let_go() {
  bytes_since_letting_go_ = 0;
  std::vector<bool> wanted(facts_.size());
  for (const ValueId id : graph_.outputs) {
    wanted[id] = true;
  }
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    bool is_pending = false;
    for (const ValueId id : node.writes()) {
      is_pending = is_pending || (wanted[id] && !was_held_[id]);
      if (was_held_[id] && !wanted[id]) {
        facts_[id].value = {};
        unrounded_.erase(id);
        knowledge_[id] = Knowledge::shape;
      }
    }
    for (size_t input = 0; is_pending && input < node.inputs.size(); ++input) {
      if (node.inputs[input] != kNoValue && node.op->need(input) != Need::shape) {
        wanted[node.inputs[input]] = true;
      }
    }
  }
}

std::vector<Oracle::Demand> Oracle::demands_of(const Node& node, Knowledge wanted,
                                               const Derivation& sofar) const {
  std::vector<Demand> demands(node.inputs.size(), {kNoValue, Knowledge::nothing});
  if (operator_as<Merge>(node) != nullptr) {
    demands[0] = {node.inputs[0], Knowledge::elements};
    if (const auto found = sofar.facts.find(node.inputs[0]);
        found != sofar.facts.end() && found->second.value) {
      const size_t side = taken_side(found->second);
      demands[side] = {node.inputs[side], wanted};
    }
    return demands;
  }
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Need need = node.op->need(input);
    demands[input] = {node.inputs[input], need == Need::shape      ? Knowledge::shape
                                          : need == Need::elements ? wanted
                                                                   : Knowledge::elements};
  }
  return demands;
}

std::optional<Derivation> Oracle::derive(std::span<const ValueId> ids) {
  Derivation derivation;
  std::map<ValueId, Knowledge> reached;
  const auto is_met = [&](const Demand& demand) {
    if (demand.id == kNoValue || reached[demand.id] >= demand.knowledge) {
      return true;
    }
    if (knowledge_[demand.id] < demand.knowledge && uses_.writer(demand.id) != Uses::kNone) {
      return false;
    }
    Fact& fact = derivation.facts[demand.id] = facts_[demand.id];
    fact.value = demand.knowledge == Knowledge::elements ? fact.value : Tensor();
    reached[demand.id] = demand.knowledge;
    return true;
  };
  // A chain may be too long to recurse through.
  std::vector<Demand> stack;
  stack.reserve(ids.size());
  for (const ValueId id : ids) {
    stack.push_back({id, Knowledge::elements});
  }
  while (!stack.empty()) {
    if (is_met(stack.back())) {
      stack.pop_back();
      continue;
    }
    const int index = uses_.writer(stack.back().id);
    const Node& node = graph_.nodes[index];
    const bool has_shape_rule =
        operator_as<EagerOperator>(node) == nullptr && operator_as<Repetition>(node) == nullptr;
    const Knowledge wanted = has_shape_rule ? stack.back().knowledge : Knowledge::elements;
    if (wanted == Knowledge::elements && node.op->is_random()) {
      return std::nullopt;
    }
    if (operator_as<Merge>(node) != nullptr) {
      is_met({node.inputs[0], Knowledge::elements});
    }
    const std::vector<Demand> demands = demands_of(node, wanted, derivation);
    if (const auto missing = std::ranges::find_if_not(demands, is_met); missing != demands.end()) {
      stack.push_back(*missing);
      continue;
    }
    Facts inputs(demands.size());
    for (size_t input = 0; input < demands.size(); ++input) {
      if (const auto [id, knowledge] = demands[input]; id != kNoValue) {
        inputs[input] = derivation.facts[id];
        inputs[input].value = knowledge == Knowledge::elements ? inputs[input].value : Tensor();
      }
    }
    run(node, std::move(inputs), derivation);
    for (const ValueId id : node.writes()) {
      reached[id] = wanted;
      if (knowledge_[id] == Knowledge::nothing) {
        facts_[id] = derivation.facts[id];
        facts_[id].value = {};
        knowledge_[id] = Knowledge::shape;
      }
    }
    if (wanted == Knowledge::elements) {
      derivation.nodes.push_back(index);
    }
  }
  return derivation;
}

Derivation Oracle::replay(Derivation derivation, Disturbance disturb) {
  std::vector<bool> is_computed(facts_.size());
  for (const int index : derivation.nodes) {
    const Node& node = graph_.nodes[index];
    Facts inputs(node.inputs.size());
    for (size_t input = 0; input < inputs.size(); ++input) {
      const auto found = derivation.facts.find(node.inputs[input]);
      if (found != derivation.facts.end()) {
        Fact& fact = inputs[input] = found->second;
        if (node.op->need(input) == Need::elements && !is_container(fact.value.dtype())) {
          fact.value = disturb(node, input, fact.value, is_computed[found->first]);
          fact.dtype = fact.value.dtype();
        }
      }
    }
    run(node, std::move(inputs), derivation);
    for (const ValueId id : node.writes()) {
      is_computed[id] = true;
    }
  }
  return derivation;
}

Derivation Oracle::unrounded(Derivation derivation) const {
  for (auto& [id, fact] : derivation.facts) {
    if (const auto found = unrounded_.find(id); found != unrounded_.end() && fact.value) {
      fact = fact_of(found->second, fact.name);
    }
  }
  return derivation;
}

void Oracle::run(const Node& node, Facts inputs, Derivation& derivation) {
  if (operator_as<Merge>(node) != nullptr) {
    derivation.facts[node.outputs[0]] = inputs[taken_side(inputs[0])];
    return;
  }
  if (operator_as<Identity>(node) != nullptr) {
    derivation.facts[node.outputs[0]] = inputs[0];
    return;
  }
  // The same node, over a list of facts of its own.
  Node alone{.name = node.name, .type = node.type, .op = node.op};
  Facts facts = std::move(inputs);
  for (ValueId input = 0; input < std::ssize(node.inputs); ++input) {
    alone.inputs.push_back(node.inputs[input] == kNoValue ? kNoValue : input);
  }
  for (const ValueId id : node.outputs) {
    alone.outputs.push_back(id == kNoValue ? kNoValue : static_cast<ValueId>(facts.size()));
    facts.push_back({.name = id == kNoValue ? std::string_view() : graph_.name(id)});
  }
  if (operator_as<Repetition>(node) != nullptr) {
    run_loop(alone, body_of(node), facts, {});
  } else {
    evaluate(alone, facts);
  }
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    if (node.outputs[output] != kNoValue) {
      derivation.facts[node.outputs[output]] = std::move(facts[alone.outputs[output]]);
    }
  }
}

const Executable& Oracle::body_of(const Node& loop) {
  if (!bodies_.contains(&loop)) {
    Graph body = *operator_as<Repetition>(loop)->body;
    clean_up(body, {.fold = false});
    bodies_.try_emplace(&loop, body, Target{.backends = {make_reference_backend()}});
  }
  return bodies_.at(&loop);
}

}  // namespace lamina
