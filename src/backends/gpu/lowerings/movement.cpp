// Operators that compute nothing. Where strides can say what they do, they cost nothing either.

#include <algorithm>

#include "backends/gpu/lowerings/families.h"
#include "ops/rearrange.h"
#include "ops/view.h"

namespace lamina::gpu {
namespace {

void lower_view(Lowering& lowering, const Node& node) {
  const ViewOperator& op = *operator_as<ViewOperator>(node);
  std::vector<std::pair<ValueId, View>> views;
  const auto take_views = [&](const Array& source) {
    views.clear();
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      const ValueId id = node.outputs[output];
      if (id == kNoValue || lowering.fact(id).size() == 0) {
        continue;
      }
      std::optional<View> view =
          op.view(lowering.arguments(node), source.strides, output, lowering.fact(id).shape);
      if (!view) {
        return false;
      }
      views.emplace_back(id, std::move(*view));
    }
    return true;
  };
  Array source = lowering.array(node.inputs[0]);
  if (!take_views(source)) {
    source = lowering.dense(node.inputs[0]);
    take_views(source);
  }
  StepWriter step(lowering, node);
  step.read(node.inputs[0], source);
  for (auto& [id, view] : views) {
    const Placement placement{source.advanced(view.offset).address, std::move(view.strides)};
    step.write(id, lowering.array_at(lowering.builder.place(id, placement)));
  }
  step.finish("view");
}

void lower_concat(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const ValueId id = node.outputs[0];
  const Fact& result = lowering.fact(id);
  const size_t axis = (operator_as<Concat>(node)->axis + result.rank()) % result.rank();
  const auto known = lowering.builder.placements(id, Side::device);
  Layout layout;
  Array to;
  if (known.empty()) {
    const auto size_of_part = [&](ValueId part) { return lowering.fact(part).size(); };
    const ValueId largest = std::ranges::max(node.inputs, {}, size_of_part);
    layout = lowering.free_layout(
        id, Layout::like(lowering.fact(largest).shape, lowering.array(largest).strides));
    to = lowering.allocate(id, layout);
  } else {
    layout = Layout::pixels(result.shape.size());
    to = lowering.array_at(known.front());
  }
  step.write(id, to);
  bool copies = false;
  for (const ValueId input : node.inputs) {
    const Shape& shape = lowering.fact(input).shape;
    if (element_count(shape) == 0) {
      continue;
    }
    const Array from = step.read(input);
    if (from.address != to.address || broadcast_strides(shape, from.strides, shape) !=
                                          broadcast_strides(shape, to.strides, shape)) {
      // What a part writes beyond its last lane is the next one's to overwrite.
      step.add(copy_call(shape, from, to, layout));
      copies = true;
    }
    to = to.advanced(shape[axis] * to.strides[axis]);
  }
  step.finish(copies ? "concat" : "concat_in_place");
}

void lower_rearrangement(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  Array x = step.read(node.inputs[0]);
  const Array y = step.write(node.outputs[0], lowering.allocate_dense(node.outputs[0]));
  const StridedCopy copy =
      operator_as<CopyOperator>(node)->copy(lowering.arguments(node), x.strides, y.strides);
  Shape shape;
  x.strides.clear();
  for (const int axis : order_of(copy.shape, copy.to)) {
    shape.push_back(copy.shape[axis]);
    x.strides.push_back(copy.from[axis]);
  }
  step.add(flatten_call(shape, x, y));
  step.finish("rearrange");
}

}  // namespace

std::vector<Family> movement_families() {
  return {{is_one_of<ViewOperator>, takes_all, lower_view},
          {is_one_of<Concat>, takes_all, lower_concat},
          {is_one_of<CopyOperator>, takes_all, lower_rearrangement}};
}

}  // namespace lamina::gpu
