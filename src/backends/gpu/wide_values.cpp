#include "backends/gpu/wide_values.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/elements.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/logic.h"
#include "ops/normalization.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/registry.h"
#include "ops/view.h"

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

bool only_moves(const Node& node) {
  return operator_as<ViewOperator>(node) != nullptr || operator_as<Concat>(node) != nullptr ||
         operator_as<CopyOperator>(node) != nullptr || operator_as<Pad>(node) != nullptr ||
         operator_as<Gather>(node) != nullptr || operator_as<Where>(node) != nullptr ||
         operator_as<Cast>(node) != nullptr;
}

/// How far a value's width spreads to what is made of it.
enum class Width : std::uint8_t { narrow, through_moves, through_arithmetic };

Width width_of(const Node& node, const Facts& facts, std::span<const Width> widths) {
  const auto of = [&](ValueId id) {
    // The rows of a table are not each that large, and it is too long to look through.
    const bool is_large =
        operator_as<Gather>(node) == nullptr && holds_large_number(facts[id].value);
    return is_large ? Width::through_arithmetic : widths[id];
  };
  const auto is_wide_integer = [&](ValueId id) {
    return id != kNoValue && !is_floating(facts[id].dtype) && size_of(facts[id].dtype) > 1;
  };
  const bool takes_numbers =
      operator_as<Cast>(node) != nullptr || operator_as<ElementwiseOperator>(node) != nullptr;
  if ((takes_numbers && std::ranges::any_of(node.inputs, is_wide_integer)) ||
      std::ranges::any_of(node.epilogue.code, uses_large_number) ||
      std::ranges::count(node.epilogue.operands, Width::through_arithmetic, of) > 0) {
    return Width::through_arithmetic;
  }
  Width width = operator_as<Reduce>(node) != nullptr ? Width::through_moves : Width::narrow;
  for (const ValueId id : only_moves(node) ? node.reads() : std::vector<ValueId>()) {
    width = facts[id].dtype == DType::float32 ? std::max(width, of(id)) : width;
  }
  return width;
}

}  // namespace

void mark_wide_values(Graph& graph, const PassContext& context) {
  const auto mark = [](Node& node) { node.attributes.set(kWideMark, int64_t{1}); };
  std::vector<Width> widths(graph.values.size());
  for (Node& node : graph.nodes) {
    if (const Width width = width_of(node, context.facts, widths); width != Width::narrow) {
      mark(node);
      std::ranges::for_each(node.writes(), [&](ValueId id) { widths[id] = width; });
    }
  }
  std::vector<bool> is_wanted_wide(graph.values.size());
  std::vector<bool> is_score(graph.values.size());
  std::ranges::for_each(graph.outputs, [&](ValueId id) { is_wanted_wide[id] = true; });
  for (Node& node : std::views::reverse(graph.nodes)) {
    const bool is_wanted =
        std::ranges::any_of(node.writes(), [&](ValueId id) { return is_wanted_wide[id]; });
    const bool gives_scores = node.outputs[0] != kNoValue && is_score[node.outputs[0]];
    const auto variables = std::ranges::count_if(node.epilogue.operands,
                                                 [&](ValueId id) { return !graph.constant(id); });
    const bool masks = gives_scores && variables > (operator_as<Load>(node) != nullptr ? 1 : 0);
    if (is_wanted || masks) {
      mark(node);
    }
    for (const ValueId id : node.reads()) {
      const bool is_mask = masks && std::ranges::count(node.epilogue.operands, id) > 0;
      is_wanted_wide[id] = is_wanted_wide[id] || is_mask || node.side == Side::host ||
                           (is_wanted && only_moves(node));
      is_score[id] = is_score[id] || operator_as<Softmax>(node) != nullptr ||
                     (gives_scores && only_moves(node));
    }
  }
}

bool is_marked_wide(const Node& node) {
  return node.attributes.has(kWideMark);
}

}  // namespace lamina::gpu
