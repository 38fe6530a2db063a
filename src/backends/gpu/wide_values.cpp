#include "backends/gpu/wide_values.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "ops/cast.h"
#include "ops/gather.h"
#include "ops/logic.h"
#include "ops/reduce.h"
#include "ops/registry.h"

namespace lamina::gpu {
namespace {

constexpr const char* kWideMark = "ai.lamina.is_wide";

bool is_beyond_halves(float value) {
  return std::isfinite(value) && std::abs(value) > 65504;
}

bool holds_large_number(const Tensor& tensor) {
  return tensor.dtype() == DType::float32 &&
         std::ranges::any_of(std::span(tensor.data<float>(), tensor.size()), is_beyond_halves);
}

/// A bound of a Clip only ever makes a value smaller.
bool uses_large_number(const Instruction& instruction) {
  return instruction.function != Function::clip &&
         std::ranges::any_of(instruction.arguments, is_beyond_halves, &Source::value);
}

}  // namespace

void mark_wide_values(Graph& graph, const PassContext& context) {
  const Facts& facts = context.facts;
  std::vector<bool> is_wide(graph.values.size());
  const auto reads_wide = [&](ValueId id) {
    return id != kNoValue && (is_wide[id] || holds_large_number(facts[id].value));
  };
  for (Node& node : graph.nodes) {
    const bool only_moves =
        operator_as<Gather>(node) == nullptr &&
        node.op->flops(ArgumentList(facts, node.inputs), ArgumentList(facts, node.outputs)) == 0;
    const bool casts_integers = operator_as<Cast>(node) != nullptr &&
                                !is_floating(facts[node.inputs[0]].dtype) &&
                                size_of(facts[node.inputs[0]].dtype) > 1;
    if (casts_integers || std::ranges::any_of(node.epilogue.code, uses_large_number) ||
        std::ranges::any_of(node.epilogue.operands, reads_wide) ||
        ((only_moves || operator_as<Where>(node) != nullptr) &&
         std::ranges::any_of(node.inputs, reads_wide))) {
      node.attributes.set(kWideMark, int64_t{1});
      for (const ValueId id : node.writes()) {
        is_wide[id] = facts[id].dtype == DType::float32;
      }
    } else if (operator_as<Reduce>(node) != nullptr) {
      // A long sum may be large, and it is few values.
      node.attributes.set(kWideMark, int64_t{1});
    }
  }
}

bool is_marked_wide(const Node& node) {
  return node.attributes.has(kWideMark);
}

}  // namespace lamina::gpu
