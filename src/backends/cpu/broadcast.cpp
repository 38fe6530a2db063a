#include "backends/cpu/broadcast.h"

#include "backends/cpu/chunks.h"

namespace lamina::cpu {

Order natural_order(const Lowering& lowering, std::span<const ValueId> operands, Sizes shape) {
  const auto weight = [&](ValueId id) {
    return std::pair(!lowering.fact(id).value, lowering.fact(id).size());
  };
  const auto heaviest = weight(std::ranges::max(operands, {}, weight));
  // Between equals, a layout that a kernel chose beats the one that an input came in.
  for (const ValueId id : operands) {
    if (weight(id) != heaviest) {
      continue;
    }
    const Shape& own = lowering.fact(id).shape;
    const Placement& placement = lowering.builder.placement(id);
    if (!is_dense(own, placement.strides)) {
      Order order = order_of(shape, broadcast_strides(own, placement.strides, shape));
      if (!std::ranges::is_sorted(order)) {
        return order;
      }
    }
  }
  return row_major(shape.size());
}

Placement read_stretched(Lowering& lowering, StepBuilder& step, ValueId id, Sizes shape,
                         Axes order) {
  const Shape& own = lowering.fact(id).shape;
  const auto missing = static_cast<int>(shape.size() - own.size());
  const auto suits = [&](const Strides& strides) {
    constexpr int64_t kNear = 4;
    int64_t last = 0;
    int64_t least = kMaxElements;
    for (const int axis : order) {
      if (axis >= missing && own[axis - missing] > 1 && strides[axis - missing] != 0) {
        last = std::abs(strides[axis - missing]);
        least = std::min(least, last);
      }
    }
    return last <= std::max(least, kNear);
  };
  Placement placement = lowering.builder.placement(id);
  if (!suits(placement.strides) && element_count(shape) > kChunkValues) {
    Order own_order;
    own_order.reserve(own.size());
    for (const int axis : order) {
      if (axis >= missing) {
        own_order.push_back(axis - missing);
      }
    }
    placement = lowering.builder.laid_out(id, suits, strides_in(own, own_order));
  }
  step.read(id, placement);
  if (missing > 0) {
    placement.strides.insert(placement.strides.begin(), missing, 0);
  }
  for (size_t axis = 0; axis < own.size(); ++axis) {
    placement.strides[missing + axis] *= own[axis] > 1 ? 1 : 0;
  }
  return placement;
}

}  // namespace lamina::cpu
