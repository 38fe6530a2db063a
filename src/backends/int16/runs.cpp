#include "backends/int16/runs.h"

#include <algorithm>

namespace lamina::int16 {

Rows rows_along(const Binding& binding, int axis) {
  if (binding.value == kNoValue) {
    return {};
  }
  const auto& [address, strides] = binding.placement;
  Order others = row_major(strides.size());
  others.erase(others.begin() + axis);
  return {address, Walk(binding.type.shape, strides, others), strides[axis]};
}

JointRows::JointRows(std::span<const Binding> bindings) {
  const Shape& shape = bindings[0].type.shape;
  std::vector<Strides> strides;
  strides.reserve(bindings.size());
  for (const auto& [value, type, placement] : bindings) {
    strides.push_back(value == kNoValue ? Strides(shape.size())
                                        : broadcast_strides(type.shape, placement.strides, shape));
  }
  const Order order = order_of(shape, strides[0]);
  size_t inner = 0;
  const auto is_even = [&](const Strides& own) {
    return joint_stride(shape, own, Axes(order).last(inner + 1)).has_value();
  };
  while (inner < order.size() && std::ranges::all_of(strides, is_even)) {
    ++inner;
  }
  length = extent(shape, Axes(order).last(inner));
  count = element_count(shape) / length;
  for (size_t index = 0; index < bindings.size(); ++index) {
    arrays.push_back({bindings[index].placement.address,
                      Walk(shape, strides[index], Axes(order).first(order.size() - inner)),
                      *joint_stride(shape, strides[index], Axes(order).last(inner))});
  }
}

}  // namespace lamina::int16
