#include "backends/cpu/narrow_values.h"

#include "backends/cpu/conv.h"
#include "backends/cpu/staged_floats.h"

namespace lamina::cpu {
namespace {

/// The inputs that a product could read in bfloat16.
struct NarrowReads {
  ValueId data = kNoValue;
  ValueId residual = kNoValue;
};

/// The tensor that a convolution adds in registers, if it is like its result.
ValueId residual_of(const Lowering& lowering, const Node& node) {
  const std::vector<Instruction>& code = node.epilogue.code;
  if (code.empty() || code[0].function != Function::add) {
    return kNoValue;
  }
  const auto& [a, b, c] = code[0].arguments;
  const Source addend = a == Source::result() ? b : a;
  const auto count_reads = [&](Source source) {
    int64_t count = 0;
    for (const Instruction& instruction : code) {
      count += std::ranges::count(instruction.arguments, source);
    }
    return count;
  };
  if (addend.kind != Source::Kind::operand || count_reads(addend) != 1 ||
      count_reads(Source::result()) != 1 || (a != Source::result() && b != Source::result())) {
    return kNoValue;
  }
  const ValueId id = node.epilogue.operands[addend.index];
  const Fact& result = lowering.fact(node.outputs[0]);
  // With one pixel it would be taken for a bias.
  return lowering.fact(id).shape == result.shape && result.size() > result.shape[1] ? id : kNoValue;
}

/// Nothing unless the node will be a product in bfloat16.
std::optional<NarrowReads> narrow_reads(const Lowering& lowering, const Node& node) {
  if (is_staged_matmul(lowering, node)) {
    return NarrowReads{node.inputs[0]};
  }
  if (const std::optional<StagedShape> shape = staged_conv_shape(lowering, node)) {
    return NarrowReads{shape->has_padded_lines ? kNoValue : node.inputs[0],
                       residual_of(lowering, node)};
  }
  return std::nullopt;
}

}  // namespace

std::map<ValueId, ValueId> find_narrow_values(const Lowering& lowering,
                                              std::span<const Node* const> partition) {
  const Uses& uses = lowering.builder.uses();
  const std::vector<Node>& nodes = lowering.builder.graph().nodes;
  // For each product's result, the nodes that have yet to be seen reading it narrow.
  std::map<ValueId, int64_t> readers_left;
  std::map<ValueId, ValueId> narrow;
  for (size_t index = 0; index < partition.size(); ++index) {
    if (const std::optional<Band> band = find_band(lowering, uses, partition.subspan(index))) {
      index += band->nodes().size() - 1;
      continue;
    }
    const Node& node = *partition[index];
    const std::optional<NarrowReads> reads = narrow_reads(lowering, node);
    if (!reads) {
      continue;
    }
    // A convolution and a matrix product have different layouts, and no copy takes bfloat16.
    const auto is_conv = [](const Node& product) { return operator_as<Conv>(product) != nullptr; };
    for (const ValueId id : {reads->data, reads->residual}) {
      if (readers_left.contains(id) && std::ranges::count(node.reads(), id) == 1 &&
          is_conv(nodes[uses.writer(id)]) == is_conv(node)) {
        --readers_left[id];
      }
    }
    const ValueId result = node.outputs[0];
    const auto residual = readers_left.find(reads->residual);
    const bool is_last_reader = residual != readers_left.end() && residual->second == 0;
    // The results of a MatMul by a vector lose an axis, and would be read by other rows.
    if (!uses.is_output(result) && lowering.fact(node.inputs[1]).rank() > 1) {
      readers_left[result] = std::ssize(uses.readers(result));
      narrow[result] = is_last_reader ? reads->residual : kNoValue;
    }
  }
  std::erase_if(narrow, [&](const auto& entry) { return readers_left[entry.first] != 0; });
  return narrow;
}

}  // namespace lamina::cpu
