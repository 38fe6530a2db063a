#include "runtime/stream_model.h"

#include <algorithm>
#include <ranges>

#include "ops/control.h"
#include "ops/registry.h"
#include "ops/sequence.h"
#include "runtime/branches.h"

namespace lamina {

StreamModel::StreamModel(const Graph& graph, const Executable& executable,
                         std::vector<StreamInput> inputs)
    : graph_(graph),
      executable_(executable),
      inputs_(std::move(inputs)),
      results_(graph.outputs.size(), true) {
  std::vector<bool> deciding(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const bool decides = std::ranges::any_of(
        node.outputs, [&](ValueId id) { return id != kNoValue && deciding[id]; });
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Need need = node.op->need(index);
      if (node.inputs[index] != kNoValue &&
          (need == Need::elements_for_shape || (decides && need == Need::elements))) {
        deciding[node.inputs[index]] = true;
      }
    }
    for (const Condition& condition : node.conditions) {
      deciding[condition.value] = true;
    }
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    deciding_.push_back(deciding[graph.inputs[index]]);
    if (inputs_[index].is_state()) {
      results_[inputs_[index].output] = false;
    }
  }
}

bool StreamModel::is_setting(std::size_t input, const Tensor& tensor) const {
  // The shape rules compute all that follows from known elements, and with plain kernels.
  constexpr int64_t kMostElements = 16;
  return deciding_[input] && tensor && tensor.dtype() != DType::sequence &&
         tensor.size() <= kMostElements;
}

Facts StreamModel::first_facts(std::span<const Tensor> inputs) const {
  Facts facts = constant_facts(graph_);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    if (input.dtype() != DType::sequence) {
      Fact& fact = facts[graph_.inputs[index]];
      fact.dtype = input.dtype();
      fact.shape = input.shape();
      fact.value = is_setting(index, input) ? input : Tensor();
    }
  }
  return facts;
}

std::string StreamModel::key_of(std::span<const Tensor> inputs) const {
  std::string key;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    key += static_cast<char>(input.dtype());
    key += static_cast<char>(input.shape().size());
    key.append(reinterpret_cast<const char*>(input.shape().data()),
               input.shape().size() * sizeof(int64_t));
    if (is_setting(index, input)) {
      key.append(static_cast<const char*>(input.data()), input.bytes());
    }
  }
  return key;
}

bool evaluate_if_known(const Node& node, Facts& facts) {
  const auto is_known = [&](ValueId id) { return id == kNoValue || facts[id].value; };
  const auto is_typed = [&](ValueId id) {
    return id == kNoValue || !is_container(facts[id].dtype);
  };
  if (!std::ranges::all_of(node.conditions, is_known, &Condition::value) ||
      !is_taken(node, facts)) {
    return false;
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.op->need(index) == Need::elements_for_shape && !is_known(node.inputs[index])) {
      return false;
    }
  }
  if (const ValueId source = handed_on(node, facts); source != kNoValue) {
    facts[node.outputs[0]] = facts[source];
    return is_typed(source);
  }
  if (!std::ranges::all_of(node.inputs, is_typed) || operator_as<ControlFlow>(node) != nullptr ||
      operator_as<ContainerOperator>(node) != nullptr ||
      (operator_as<EagerOperator>(node) != nullptr &&
       (node.op->is_random() || !std::ranges::all_of(node.inputs, is_known)))) {
    return false;
  }
  evaluate(node, facts);
  return true;
}

}  // namespace lamina
