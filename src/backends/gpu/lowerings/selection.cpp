// Operators that pick each element of their result from somewhere in their input.

#include <algorithm>

#include "backends/gpu/accessors.h"
#include "backends/gpu/lowerings/families.h"
#include "ops/checks.h"
#include "ops/gather.h"
#include "ops/movement.h"
#include "ops/pad.h"

namespace lamina::gpu {
namespace {

void lower_pad(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Pad& op = *operator_as<Pad>(node);
  const std::vector<PadAmount> amounts = op.amounts(lowering.arguments(node));
  const ValueId id = node.outputs[0];
  const Fact& input = lowering.fact(node.inputs[0]);
  Array x = step.read(node.inputs[0]);
  const Layout layout = lowering.free_layout(id, Layout::like(input.shape, x.strides));
  const Array y = step.write(id, lowering.allocate(id, layout));

  Call call("pad");
  call.walk(lowering.fact(id).shape, layout.row_axes, layout.lane_axis);
  Order axes = layout.row_axes;
  axes.resize(call.keep_axes_apart(), kNoAxis);
  axes.push_back(layout.lane_axis);
  Shape before(axes.size(), 0);
  Shape kept(axes.size(), 1);
  Strides pitch(axes.size(), 0);
  for (size_t place = 0; place < axes.size(); ++place) {
    if (const int axis = axes[place]; axis != kNoAxis) {
      const auto [begin, end] = amounts[axis];
      const int64_t cropped = std::max<int64_t>(-begin, 0);
      before[place] = begin + cropped;
      kept[place] = std::max<int64_t>(input.shape[axis] - cropped + std::min<int64_t>(end, 0), 0);
      pitch[place] = x.strides[axis];
      x = x.advanced(kept[place] > 0 ? cropped * pitch[place] : 0);
    }
  }
  const bool by_quads = y.is_real() && layout.lane_axis != kNoAxis &&
                        amounts[layout.lane_axis].begin == 0 &&
                        amounts[layout.lane_axis].end == 0 && std::ranges::count(kept, 0) == 0;
  call.define("AXES", std::ssize(axes) - 1);
  call.define("MODE", static_cast<int>(op.mode));
  call.define("BY_QUADS", by_quads);
  call.define("ELEMENT", element_type(y.stored));
  call.pass("before", before);
  call.pass("kept", kept);
  call.pass("pitch", pitch);
  if (by_quads) {
    call.load("x", x);
  } else {
    call.bind("x", x, Call::Use::read_elements);
  }
  if (node.input(2) != kNoValue && lowering.fact(node.inputs[2]).size() > 0) {
    call.bind("filler", step.read(node.inputs[2]), Call::Use::read_elements);
  } else {
    const Tensor zero(input.dtype, {});
    fill(zero);
    call.bind("filler", lowering.derived(zero, {}), Call::Use::read_elements);
  }
  call.bind_and_follow("y", y, Call::Use::write);
  call.launch_for_quads();
  step.add(std::move(call));
  step.finish("pad");
}

bool takes_gather(const Node& node, const Facts& facts) {
  return operator_as<Gather>(node)->addressing.kind != Addressing::Kind::tuples &&
         facts[node.inputs[0]].size() > 0;
}

void lower_gather(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Addressing& addressing = operator_as<Gather>(node)->addressing;
  const ValueId id = node.outputs[0];
  const Shape& shape = lowering.fact(id).shape;
  const Fact& data = lowering.fact(node.inputs[0]);
  const int64_t axis = resolve_axis(addressing.axis, data);
  Array x = step.read(node.inputs[0]);
  Array indices = step.read(node.inputs[1]);
  const int64_t pitch = x.strides[axis];

  // Both get a stride for each axis of the result.
  const bool picks_slices = addressing.kind == Addressing::Kind::slices;
  const size_t picking_axes = picks_slices ? indices.strides.size() : 1;
  x.strides.insert(x.strides.erase(x.strides.begin() + axis), picking_axes, 0);
  if (picks_slices) {
    indices.strides.insert(indices.strides.begin(), axis, 0);
    indices.strides.resize(shape.size(), 0);
  }
  const bool picks_lanes = !picks_slices || std::abs(pitch) == 1 || shape.empty();
  const Layout layout = lowering.free_layout(
      id, picks_lanes ? Layout::plain(shape.size()) : Layout::like(shape, x.strides));
  const Array y = step.write(id, lowering.allocate(id, layout));

  Call call("gather");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  const bool by_quads =
      y.is_real() && layout.lane_axis != kNoAxis && indices.strides[layout.lane_axis] == 0;
  if (by_quads) {
    x.is_padded = x.is_padded && pitch % kLanes == 0;
    call.load("x", x);
  } else {
    call.bind_and_follow("x", x, Call::Use::read_elements);
  }
  call.define("BY_QUADS", by_quads);
  call.define("ELEMENT", element_type(y.stored));
  call.bind_and_follow("indices", indices, Call::Use::read_elements);
  call.bind_and_follow("y", y, Call::Use::write);
  call.pass("choices", data.shape[axis]);
  call.pass("pitch", pitch);
  step.guard_indices(call, node,
                     [fact = Fact{data.dtype, data.shape, {}, data.name}, axis](int64_t index) {
                       resolve_index(index, fact, axis);
                     });
  call.launch_for_quads();
  step.add(std::move(call));
  step.finish("gather");
}

}  // namespace

std::vector<Family> selection_families() {
  return {{is_one_of<Pad>, takes_all, lower_pad}, {is_one_of<Gather>, takes_gather, lower_gather}};
}

}  // namespace lamina::gpu
