// Operators that compute nothing. Where strides can say what they do, they cost nothing either.

#include <algorithm>

#include "backends/cpu/copy.h"
#include "backends/cpu/lowering.h"
#include "ops/rearrange.h"
#include "ops/view.h"

namespace lamina::cpu {
namespace {

Kernel in_turn(std::vector<Copy> copies) {
  if (copies.empty()) {
    return nullptr;
  }
  return [copies = std::move(copies)](const Frame& frame) {
    for (const Copy& copy : copies) {
      copy(frame);
    }
  };
}

/// A result in the order of the input that it is made from.
Placement allocate_like(Lowering& lowering, ValueId result, ValueId input) {
  return lowering.allocate(result, lowering.free_order(result, lowering.order(input)));
}

}  // namespace

void lower_view(Lowering& lowering, const Node& node) {
  const ViewOperator& op = *operator_as<ViewOperator>(node);
  const ArgumentList inputs = lowering.arguments(node);
  std::vector<std::pair<ValueId, View>> views;
  const auto take_views = [&](const Strides& strides) {
    views.clear();
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      const ValueId id = node.outputs[output];
      if (id == kNoValue || lowering.fact(id).size() == 0) {
        continue;
      }
      std::optional<View> view = op.view(inputs, strides, output, lowering.fact(id).shape);
      if (!view) {
        return false;
      }
      views.emplace_back(id, std::move(*view));
    }
    return true;
  };
  const Fact& input = lowering.fact(node.inputs[0]);
  Placement source = lowering.builder.placement(node.inputs[0]);
  if (!take_views(source.strides)) {
    source = lowering.builder.laid_out(node.inputs[0], take_views, dense_strides(input.shape));
    take_views(source.strides);
  }
  StepBuilder step = lowering.start(node);
  const Address start = step.read(node.inputs[0], std::move(source));
  for (auto& [id, view] : views) {
    const Address address{start.buffer,
                          start.offset + view.offset * static_cast<int64_t>(size_of(input.dtype))};
    step.write(id, lowering.builder.place(id, {address, std::move(view.strides)}));
  }
  step.finish("view", nullptr);
}

void lower_concat(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const ValueId id = node.outputs[0];
  const Fact& result = lowering.fact(id);
  const size_t axis = (operator_as<Concat>(node)->axis + result.rank()) % result.rank();
  const ValueId largest =
      std::ranges::max(node.inputs, {}, [&](ValueId input) { return lowering.fact(input).size(); });
  Placement to = lowering.builder.is_placed(id) ? lowering.builder.placement(id)
                                                : allocate_like(lowering, id, largest);
  step.write(id, to);
  std::vector<Copy> copies;
  for (const ValueId input : node.inputs) {
    const Fact& part = lowering.fact(input);
    if (part.size() == 0) {
      continue;
    }
    const Placement from = lowering.builder.placement(input);
    step.read(input, from);
    const auto steps_of = [&](const Placement& placement) {
      return broadcast_strides(part.shape, placement.strides, part.shape);
    };
    if (from.address != to.address || steps_of(from) != steps_of(to)) {
      copies.emplace_back(lowering.kernels, TensorType{part.dtype, part.shape}, from, to);
    }
    to = advanced(to, axis, part.shape[axis], part.dtype);
  }
  const char* name = copies.empty() ? "concat_in_place" : "concat";
  step.finish(name, in_turn(std::move(copies)));
}

void lower_rearrangement(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Placement from = lowering.builder.placement(node.inputs[0]);
  const Placement to = allocate_like(lowering, node.outputs[0], node.inputs[0]);
  const StridedCopy copy =
      operator_as<CopyOperator>(node)->copy(lowering.arguments(node), from.strides, to.strides);
  const Address input = step.read(node.inputs[0], from);
  const Address output = step.write(node.outputs[0], to);
  step.finish("rearrange", Copy(lowering.kernels, {lowering.fact(node.inputs[0]).dtype, copy.shape},
                                {input, copy.from}, {output, copy.to}));
}

bool takes_pad(const Node& node, const Facts& facts) {
  const Shape& shape = facts[node.inputs[0]].shape;
  const std::vector<PadAmount> amounts =
      operator_as<Pad>(node)->amounts(ArgumentList(facts, node.inputs));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [begin, end] = amounts[axis];
    // Planning looks at each slice of the border, and something must be left to put it around.
    constexpr int64_t kWidestBorder = 1 << 20;
    if (shape[axis] + std::min<int64_t>(begin, 0) + std::min<int64_t>(end, 0) <= 0 ||
        std::max(begin, end) > kWidestBorder) {
      return false;
    }
  }
  return true;
}

void lower_pad(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Pad& op = *operator_as<Pad>(node);
  const Fact& input = lowering.fact(node.inputs[0]);
  const Placement from = lowering.builder.placement(node.inputs[0]);
  const Placement to = allocate_like(lowering, node.outputs[0], node.inputs[0]);
  step.read(node.inputs[0], from);
  step.write(node.outputs[0], to);
  const ValueId constant = node.input(2);
  const Address filler = constant != kNoValue && lowering.fact(constant).size() > 0
                             ? step.read(constant, lowering.builder.placement(constant))
                             : lowering.zeros(step, size_of(input.dtype));
  step.finish("pad",
              in_turn(padding_copies(lowering.kernels, {input.dtype, input.shape}, from, to,
                                     op.amounts(lowering.arguments(node)), op.mode, filler)));
}

}  // namespace lamina::cpu
