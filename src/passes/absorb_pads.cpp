#include <algorithm>

#include "base/elements.h"
#include "ops/conv.h"
#include "ops/registry.h"
#include "passes/passes.h"

namespace lamina {
namespace {

/// The convolution that does what the Pad and `conv` do together, if there is one.
std::optional<Conv> merge(const Graph& graph, const Facts& facts, const Node& pad_node, Conv conv) {
  const Pad& pad = *operator_as<Pad>(pad_node);
  const auto is_fixed = [&](ValueId id) { return id == kNoValue || graph.constant(id); };
  const bool explicit_pads =
      conv.window.auto_pad == AutoPad::none || conv.window.auto_pad == AutoPad::valid;
  if (conv.transposed || !explicit_pads ||
      !std::all_of(pad_node.inputs.begin() + 1, pad_node.inputs.end(), is_fixed)) {
    return std::nullopt;
  }
  Shape& pads = conv.window.pads;
  if (conv.window.auto_pad == AutoPad::valid) {
    pads.clear();
  }
  const auto is_zero = [](auto value) { return value == 0; };
  // Padding of two kinds does not add up, and the depthwise kernel pads with zeros alone.
  const bool compatible =
      pad.mode == PadMode::constant
          ? std::ranges::all_of(to_doubles(graph.constant(pad_node.input(2))), is_zero)
          : std::ranges::all_of(pads, is_zero) && conv.groups == 1;
  if (!compatible) {
    return std::nullopt;
  }
  const std::vector<PadAmount> amounts = pad.amounts(ArgumentList(facts, pad_node.inputs));
  const size_t spatial = amounts.size() - 2;
  pads.resize(2 * spatial, 0);
  for (size_t axis = 0; axis < amounts.size(); ++axis) {
    const auto [begin, end] = amounts[axis];
    if (begin < 0 || end < 0 || (axis < 2 && begin + end > 0)) {
      return std::nullopt;
    }
    if (axis >= 2) {
      pads[axis - 2] += begin;
      pads[axis - 2 + spatial] += end;
    }
  }
  conv.window.auto_pad = AutoPad::none;
  conv.pad_mode = pad.mode;
  return conv;
}

}  // namespace

void absorb_pads(Graph& graph, const PassContext& context) {
  const Uses uses(graph);
  for (Node& pad : graph.nodes) {
    if (operator_as<Pad>(pad) == nullptr || !context.owns(pad) ||
        uses.sole_reader(pad.outputs[0]) == Uses::kNone) {
      continue;
    }
    Node& reader = graph.nodes[uses.sole_reader(pad.outputs[0])];
    const Conv* conv = operator_as<Conv>(reader);
    if (conv == nullptr || !context.owns(reader) || reader.inputs[0] != pad.outputs[0] ||
        std::ranges::count(reader.reads(), pad.outputs[0]) != 1) {
      continue;
    }
    if (std::optional<Conv> merged = merge(graph, context.facts, pad, *conv)) {
      reader.op = std::make_shared<const Conv>(std::move(*merged));
      reader.inputs[0] = pad.inputs[0];
      absorb(reader, pad);
    }
  }
  erase_absorbed_nodes(graph);
}

}  // namespace lamina
