#include "runtime/program_facts.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace lamina {
namespace {

bool are_same(const Fact& a, const Fact& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.value.bytes() == b.value.bytes() &&
         (a.value.bytes() == 0 ||
          std::memcmp(a.value.data(), b.value.data(), a.value.bytes()) == 0);
}

}  // namespace

ProgramFacts::ProgramFacts(std::shared_ptr<const Graph> graph, std::span<const Fact> inputs)
    : graph_(std::move(graph)), facts_(evaluate(*graph_, inputs)), changed_(facts_.size()) {}

bool ProgramFacts::has_inputs(std::span<const Fact> inputs) const {
  return std::equal(inputs.begin(), inputs.end(), graph_->inputs.begin(),
                    [&](const Fact& input, ValueId id) { return are_same(input, facts_[id]); });
}

bool ProgramFacts::has_changed(const Node& node) const {
  const auto is_changed = [&](ValueId id) { return has_changed(id); };
  return std::ranges::any_of(node.inputs, is_changed) ||
         std::ranges::any_of(node.epilogue.operands, is_changed);
}

void ProgramFacts::reevaluate(const Node& node) {
  earlier_.resize(std::max(earlier_.size(), node.outputs.size()));
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (const ValueId id = node.outputs[index]; id != kNoValue) {
      earlier_[index] = std::move(facts_[id]);
      // One that has changed already, or that an error leaves unwritten, matches nothing.
      if (std::exchange(changed_[id], 1) != 0) {
        earlier_[index].dtype = DType::undefined;
      }
    }
  }
  evaluate(node, facts_);
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (const ValueId id = node.outputs[index]; id != kNoValue) {
      changed_[id] = are_same(earlier_[index], facts_[id]) ? 0 : 1;
      earlier_[index].value = {};
    }
  }
}

bool ProgramFacts::update(std::span<const Fact> inputs, FunctionRef<bool(ValueId)> accept) {
  const auto is_accepted = [&](ValueId id) { return !has_changed(id) || accept(id); };
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ValueId id = graph_->inputs[index];
    if (!are_same(facts_[id], inputs[index])) {
      facts_[id] = inputs[index];
      facts_[id].name = graph_->name(id);
      changed_[id] = 1;
    }
  }
  if (!std::ranges::all_of(graph_->inputs, is_accepted)) {
    return false;
  }
  return std::ranges::all_of(graph_->nodes, [&](const Node& node) {
    if (!has_changed(node)) {
      return true;
    }
    reevaluate(node);
    return std::ranges::all_of(node.outputs, is_accepted);
  });
}

void ProgramFacts::settle() {
  std::ranges::fill(changed_, 0);
}

}  // namespace lamina
