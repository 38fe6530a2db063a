// A value of 16 bits may get a twin in float32. Whichever of the two is computed first, a Cast
// makes the other when a node needs it.

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "lamina/error.h"
#include "ops/cast.h"
#include "ops/gather.h"
#include "ops/logic.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/typed.h"

namespace lamina {
namespace {

bool holds_halves(const Facts& facts, ValueId id) {
  return id != kNoValue &&
         (facts[id].dtype == DType::float16 || facts[id].dtype == DType::bfloat16);
}

/// Such a node does as well in either width.
bool only_moves_elements(const Node& node) {
  const auto* scatter = operator_as<Scatter>(node);
  return operator_as<ViewOperator>(node) != nullptr || operator_as<CopyOperator>(node) != nullptr ||
         operator_as<Concat>(node) != nullptr || operator_as<Pad>(node) != nullptr ||
         operator_as<Gather>(node) != nullptr || operator_as<Where>(node) != nullptr ||
         (scatter != nullptr && scatter->reduction == Scatter::Reduction::none) ||
         node.type == "Trilu";
}

/// Whether the shape rule agrees with the facts. It does not if an attribute names a type.
bool infers_its_facts(const Node& node, const Facts& facts) {
  try {
    const std::vector<TensorType> types = node.op->infer(ArgumentList(facts, node.inputs));
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      if (id != kNoValue && types[index] != TensorType{facts[id].dtype, facts[id].shape}) {
        return false;
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

class Widener {
 public:
  Widener(Graph& graph, const PassContext& context, bool stay_wide,
          FunctionRef<Tensor(const Tensor&)> widen)
      : graph_(graph),
        context_(context),
        stay_wide_(stay_wide),
        widen_(widen),
        twins_(graph.values.size()) {}

  void run() {
    nodes_.reserve(graph_.nodes.size());
    for (Node& node : graph_.nodes) {
      rewrite(node);
    }
    for (const ValueId id : graph_.outputs) {
      need_narrow(id);
    }
    graph_.nodes = std::move(nodes_);
  }

 private:
  struct Twin {
    ValueId id = kNoValue;
    /// Whether the twin is computed, and the value only a rounding of it.
    bool leads = false;
    bool is_rounded = false;
  };

  bool is_half(ValueId id) const { return holds_halves(context_.facts, id); }
  bool is_led(ValueId id) const { return id != kNoValue && twins_[id].leads; }

  ValueId add_twin(ValueId id, Tensor constant = {}) {
    const ValueId twin = graph_.add_value(graph_.name(id) + ".float32", std::move(constant));
    graph_.values[twin].original = graph_.values[id].original;
    return twins_[id].id = twin;
  }

  void add_cast(ValueId from, ValueId to, DType dtype) {
    nodes_.push_back({.name = graph_.name(to),
                      .type = "Cast",
                      .inputs = {from},
                      .outputs = {to},
                      .op = std::make_shared<const Cast>(dtype)});
  }

  ValueId need_wide(ValueId id) {
    if (twins_[id].id == kNoValue) {
      if (const Tensor constant = graph_.constant(id)) {
        add_twin(id, widen_(constant));
      } else {
        add_cast(id, add_twin(id), DType::float32);
      }
    }
    return twins_[id].id;
  }

  void need_narrow(ValueId id) {
    if (is_led(id) && !std::exchange(twins_[id].is_rounded, true)) {
      add_cast(twins_[id].id, id, context_.facts[id].dtype);
    }
  }

  bool should_widen(const Node& node) const {
    if (!only_moves_elements(node)) {
      return widened_alone(graph_, node, context_.facts) && context_.owns(node);
    }
    // A table or a cache that is narrow stays so, and so does what is joined to it.
    const auto is_ready = [&](ValueId id) {
      return !is_half(id) || is_led(id) || context_.facts[id].value;
    };
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return is_led(id); }) &&
           std::ranges::all_of(node.inputs, is_ready) && context_.owns(node);
  }

  void rewrite(Node& node) {
    const bool is_cast = operator_as<Cast>(node) != nullptr;
    const bool keeps_type =
        is_cast && is_led(node.inputs[0]) &&
        context_.facts[node.inputs[0]].dtype == context_.facts[node.outputs[0]].dtype;
    if (is_cast && (is_led(node.inputs[0]) || is_led(node.input(1)))) {
      const DType to = keeps_type ? DType::float32 : context_.facts[node.outputs[0]].dtype;
      node.op = std::make_shared<const Cast>(to);
      node.type = "Cast";
      node.inputs.resize(1);
    }
    if (!keeps_type && !should_widen(node)) {
      const bool takes_either = is_cast || node.type == "Shape" || node.type == "Size";
      if (takes_either && is_led(node.inputs[0])) {
        node.inputs[0] = twins_[node.inputs[0]].id;
      } else {
        std::ranges::for_each(node.reads(), [&](ValueId id) { need_narrow(id); });
      }
      nodes_.push_back(std::move(node));
      return;
    }
    for (ValueId& id : node.inputs) {
      id = is_half(id) ? need_wide(id) : id;
    }
    const std::vector<ValueId> results = node.writes();
    for (ValueId& id : node.outputs) {
      if (is_half(id)) {
        twins_[id].leads = true;
        id = add_twin(id);
      }
    }
    nodes_.push_back(std::move(node));
    if (!stay_wide_) {
      for (const ValueId id : results) {
        need_narrow(id);
        twins_[id] = {};
      }
    }
  }

  Graph& graph_;
  const PassContext& context_;
  bool stay_wide_;
  FunctionRef<Tensor(const Tensor&)> widen_;
  std::vector<Twin> twins_;
  std::vector<Node> nodes_;
};

}  // namespace

std::optional<LoneNode> widened_alone(const Graph& graph, const Node& node, const Facts& facts) {
  if (std::ranges::none_of(node.inputs, [&](ValueId id) { return holds_halves(facts, id); }) ||
      !node.epilogue.empty() || only_moves_elements(node) || operator_as<Cast>(node) != nullptr) {
    return std::nullopt;
  }
  LoneNode lone;
  Node& copy = lone.graph.nodes.emplace_back(node);
  for (auto* ids : {&copy.inputs, &copy.outputs}) {
    for (ValueId& id : *ids) {
      if (id == kNoValue) {
        continue;
      }
      Fact& fact = lone.facts.emplace_back(facts[id]);
      if (holds_halves(facts, id)) {
        fact.dtype = DType::float32;
        // Shape rules read parameters. Of a weight, it only matters that it is known.
        if (fact.value && fact.size() <= 2 * kMaxRank) {
          fact.value = Tensor(fact.dtype, fact.shape);
          store(to_doubles(facts[id].value), fact.value);
        }
      }
      id = lone.graph.add_value({}, graph.constant(id) ? fact.value : Tensor());
    }
  }
  return infers_its_facts(copy, lone.facts) ? std::optional(std::move(lone)) : std::nullopt;
}

void widen_halves(Graph& graph, const PassContext& context, bool stay_wide,
                  FunctionRef<Tensor(const Tensor&)> widen) {
  Widener(graph, context, stay_wide, widen).run();
}

}  // namespace lamina
