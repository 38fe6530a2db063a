#include <algorithm>

#include "backends/gpu/lowering.h"

namespace lamina::gpu {
namespace {

Layout of_order(Order order) {
  if (order.empty()) {
    return {};
  }
  const int lane_axis = order.back();
  order.pop_back();
  return {std::move(order), lane_axis};
}

/// A padded tensor has one axis of stride one, even if its size is one too, and that must stay
/// along the lanes, lest a map that shrinks to a pixel need other kernels.
int fastest_axis(Sizes shape, Sizes strides) {
  const Order axes = row_major(shape.size());
  return std::ranges::min(axes, {}, [&](int axis) {
    const int64_t step = std::abs(strides[axis]);
    const bool moves = shape[axis] > 1 && step != 0;
    return std::tuple(step != 1, !moves, step, -axis);
  });
}

}  // namespace

Layout Layout::plain(size_t rank) {
  return of_order(row_major(rank));
}

Layout Layout::pixels(size_t rank) {
  return of_order(channels_last(rank));
}

Layout Layout::like(Sizes shape, Sizes strides, std::optional<int> lane_axis) {
  if (shape.empty()) {
    return {};
  }
  Layout layout{order_of(shape, strides), lane_axis ? *lane_axis : fastest_axis(shape, strides)};
  std::erase(layout.row_axes, layout.lane_axis);
  return layout;
}

Strides Layout::strides(Sizes shape) const {
  Strides result(shape.size(), 1);
  int64_t stride = lane_axis == kNoAxis ? kLanes : round_up(shape[lane_axis], kLanes);
  for (size_t place = row_axes.size(); place-- > 0;) {
    result[row_axes[place]] = stride;
    stride *= shape[row_axes[place]];
  }
  return result;
}

int64_t Layout::elements(Sizes shape) const {
  return extent(shape, row_axes) *
         (lane_axis == kNoAxis ? kLanes : round_up(shape[lane_axis], kLanes));
}

Array with_new_axes(Array array, const std::vector<bool>& is_new) {
  for (size_t axis = 0; axis < is_new.size(); ++axis) {
    if (is_new[axis]) {
      array.strides.insert(array.strides.begin() + axis, 0);
    }
  }
  return array;
}

}  // namespace lamina::gpu
