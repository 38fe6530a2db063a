#include "runtime/foresight.h"

#include <algorithm>
#include <optional>

#include "base/elements.h"
#include "base/error.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "runtime/branches.h"

namespace lamina {
namespace {

/// Shape rules take plain integers. So where one needs what only a run can know, a number is made
/// up, and the axes that change with it depend on data. These are small and large, odd and even.
constexpr std::array<int64_t, 3> kMadeUpNumbers = {1, 2, 251};

class Foresight {
 public:
  /// Without a number to make up, all that follows from data stays unknown.
  Foresight(const Graph& graph, std::span<const Fact> inputs, std::optional<int64_t> number)
      : facts(initial_facts(graph, inputs)) {
    for (const Node& node : graph.nodes) {
      if (number) {
        visit_making_up(node, *number);
      } else {
        visit(node);
      }
    }
  }

  Facts facts;

 private:
  /// If the node refuses the number, as TopK does one beyond its axis, smaller ones are tried.
  void visit_making_up(const Node& node, int64_t largest) {
    for (number_ = largest; *number_ > 0; *number_ /= 2) {
      made_up_.clear();
      try {
        visit(node);
        return;
      } catch (const Error&) {
        std::ranges::for_each(made_up_, [&](ValueId id) { facts[id].value = {}; });
        std::ranges::for_each(node.writes(), [&](ValueId id) { facts[id] = {}; });
      }
    }
  }

  bool is_typed(ValueId id) const { return id == kNoValue || !is_container(facts[id].dtype); }

  bool know_elements(ValueId id) {
    if (id == kNoValue || facts[id].value) {
      return true;
    }
    Fact& fact = facts[id];
    if (!number_ || !is_typed(id) || fact.size() > 2 * kMaxRank) {
      return false;
    }
    made_up_.push_back(id);
    fact.value = Tensor(fact.dtype, fact.shape);
    store(Shape(fact.size(), fact.dtype == DType::boolean ? *number_ % 2 : *number_), fact.value);
    return true;
  }

  bool is_reached(const Node& node) {
    return std::ranges::all_of(node.conditions, [&](const Condition& side) {
      return know_elements(side.value) &&
             is_true(facts[side.value].value, facts[side.value].name) == side.holds;
    });
  }

  void visit(const Node& node) {
    if (!is_reached(node) || operator_as<Repetition>(node) != nullptr ||
        operator_as<ContainerOperator>(node) != nullptr) {
      return;
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.op->need(input) == Need::elements_for_shape && !know_elements(node.inputs[input])) {
        return;
      }
    }
    if (const ValueId source = handed_on(node, facts); source != kNoValue) {
      facts[node.outputs[0]] = facts[source];
      return;
    }
    if (!std::ranges::all_of(node.inputs, [&](ValueId id) { return is_typed(id); })) {
      return;
    }
    const auto* eager = operator_as<EagerOperator>(node);
    if (eager == nullptr || std::ranges::all_of(node.inputs, [&](ValueId id) {
          return id == kNoValue || facts[id].value;
        })) {
      evaluate(node, facts);
    } else if (number_) {
      const std::vector<TensorType> types =
          eager->outline(ArgumentList(facts, node.inputs), *number_);
      for (size_t index = 0; index < std::min(types.size(), node.outputs.size()); ++index) {
        if (const ValueId id = node.outputs[index]; id != kNoValue) {
          facts[id] = {types[index].dtype, types[index].shape, {}, facts[id].name};
        }
      }
    }
  }

  std::optional<int64_t> number_;
  /// For the node being visited.
  std::vector<ValueId> made_up_;
};

/// Keeps of the declaration the sizes that all the attempts agree on.
void describe_output(ValueInfo& output, ValueId id, std::span<const Foresight> attempts) {
  const Fact& first = attempts[0].facts[id];
  const auto is_alike = [&](const Foresight& attempt) {
    const Fact& fact = attempt.facts[id];
    return !is_container(fact.dtype) && fact.dtype == first.dtype && fact.rank() == first.rank();
  };
  if (!std::ranges::all_of(attempts, is_alike)) {
    if (output.shape) {
      // The file's sizes come from the one run that it was exported with.
      std::ranges::fill(*output.shape, Dimension());
    }
    return;
  }
  output.dtype = first.dtype;
  output.shape.emplace(first.rank());
  for (int64_t axis = 0; axis < first.rank(); ++axis) {
    const int64_t size = first.shape[axis];
    const auto agrees = [&](const Foresight& other) { return other.facts[id].shape[axis] == size; };
    // A slice between two made-up numbers is always empty.
    if (std::ranges::all_of(attempts, agrees) && (size > 0 || attempts.size() == 1)) {
      (*output.shape)[axis].size = size;
    }
  }
}

}  // namespace

std::vector<ValueInfo> foresee_outputs(const Graph& graph, std::span<const TensorType> inputs) {
  Facts given;
  given.reserve(inputs.size());
  for (const TensorType& type : inputs) {
    given.push_back({type.dtype, type.shape});
  }
  const Foresight exact(graph, given, std::nullopt);
  std::vector<Foresight> attempts;
  std::vector<ValueInfo> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) {
    const bool is_exact = exact.facts[id].dtype != DType::undefined;
    while (!is_exact && attempts.size() < kMadeUpNumbers.size()) {
      attempts.emplace_back(graph, given, kMadeUpNumbers[attempts.size()]);
    }
    describe_output(outputs.emplace_back(graph.values[id].info), id,
                    is_exact ? std::span(&exact, 1) : attempts);
  }
  return outputs;
}

}  // namespace lamina
