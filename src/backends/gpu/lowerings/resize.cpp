#include "ops/resize.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/gpu/lowerings/families.h"
#include "base/elements.h"

namespace lamina::gpu {
namespace {

constexpr std::array kTables = {"planes", "lines", "cells"};

/// See resize.kernel.
constexpr std::uint32_t kOutside = 0x80000000;

bool takes_resize(const Node& node, const Facts& facts) {
  if (!takes_floats(node, facts)) {
    return false;
  }
  Shape taps;
  for (const Resampling& axis :
       operator_as<Resize>(node)->resamplings(ArgumentList(facts, node.inputs))) {
    if (!axis.identity) {
      taps.push_back(axis.taps);
    }
  }
  if (taps.size() > kTables.size()) {
    return false;
  }
  taps.insert(taps.begin(), kTables.size() - taps.size(), 1);
  return are_few_trips({taps[0], taps[1], taps[2]});
}

/// An axis that stays as it is: the one along the input's lanes, or the channels, or the longest.
int choose_lane_axis(const std::vector<Resampling>& resamplings, Sizes shape, int natural) {
  Order axes = row_major(shape.size());
  std::erase_if(axes, [&](int axis) { return !resamplings[axis].identity; });
  return axes.empty() ? kNoAxis : std::ranges::max(axes, {}, [&](int axis) {
    return std::tuple(axis == natural, axis == 1, shape[axis]);
  });
}

void append_taps(std::vector<std::uint32_t>& words, const Resampling& resampling, int64_t stride) {
  for (size_t tap = 0; tap < resampling.indices.size(); ++tap) {
    const bool is_outside =
        !resampling.outside.empty() && resampling.outside[tap / resampling.taps];
    words.push_back(is_outside ? kOutside
                               : static_cast<std::uint32_t>(resampling.indices[tap] * stride));
    words.push_back(std::bit_cast<std::uint32_t>(static_cast<float>(resampling.weights[tap])));
  }
}

void lower_resize(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Resize& op = *operator_as<Resize>(node);
  const std::vector<Resampling> resamplings = op.resamplings(lowering.arguments(node));
  const ValueId id = node.outputs[0];
  const Shape& shape = lowering.fact(id).shape;
  const Shape& input = lowering.fact(node.inputs[0]).shape;
  Array x = step.read(node.inputs[0]);
  const int lane_axis =
      choose_lane_axis(resamplings, shape, Layout::like(input, x.strides).lane_axis);
  const Layout layout = Layout::like(input, x.strides, lane_axis);
  x.is_padded = x.has_quads(input, lane_axis);

  // The tables that no axis needs share the first entry: one tap of weight one.
  std::vector<std::uint32_t> words{0, std::bit_cast<std::uint32_t>(1.F)};
  Shape taps(kTables.size(), 1);
  Shape starts(kTables.size(), 0);
  std::vector<Strides> steps(kTables.size(), Strides(shape.size(), 0));
  size_t table = kTables.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (!resamplings[axis].identity) {
      taps[--table] = resamplings[axis].taps;
      starts[table] = std::ssize(words);
      steps[table][axis] = 2 * taps[table];
      append_taps(words, resamplings[axis], std::exchange(x.strides[axis], 0));
    }
  }
  Array tables = lowering.derived(make_tensor({std::ssize(words)}, words), "the taps");

  Call call("resize");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  call.load("x", x);
  for (size_t index = 0; index < kTables.size(); ++index) {
    tables.strides = steps[index];
    call.bind_and_follow(kTables[index], tables.advanced(starts[index]), Call::Use::read_elements);
  }
  call.pass("taps", taps);
  call.pass_real("extrapolation", op.extrapolation);
  const Tail tail = step.tail(node);
  call.emit(step.write(id, lowering.allocate(id, layout)), tail);
  call.launch_for_quads();
  step.add(std::move(call));
  step.finish("resize");
}

}  // namespace

std::vector<Family> resize_families() {
  return {{is_one_of<Resize>, takes_resize, lower_resize, true}};
}

}  // namespace lamina::gpu
