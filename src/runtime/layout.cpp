#include "runtime/layout.h"

#include <algorithm>
#include <numeric>

namespace lamina {
namespace {

/// A stretched axis has no place in memory, and may stand anywhere.
bool follows(Sizes shape, Sizes strides, Axes order) {
  int64_t previous = kMaxElements;
  for (const int axis : order) {
    if (shape[axis] > 1 && strides[axis] != 0) {
      if (std::abs(strides[axis]) > previous) {
        return false;
      }
      previous = std::abs(strides[axis]);
    }
  }
  return true;
}

}  // namespace

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(size_t rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order order_of(Sizes shape, Sizes strides) {
  Order order = row_major(shape.size());
  if (follows(shape, strides, order)) {
    return order;
  }
  if (follows(shape, strides, channels_last(shape.size()))) {
    return channels_last(shape.size());
  }
  const auto is_single = [&](int axis) { return shape[axis] == 1; };
  Order moving = order;
  std::erase_if(moving, is_single);
  std::ranges::sort(moving, {},
                    [&](int axis) { return std::pair(-std::abs(strides[axis]), axis); });
  auto next = moving.begin();
  for (int& axis : order) {
    axis = is_single(axis) ? axis : *next++;
  }
  return order;
}

Strides strides_in(Sizes shape, Axes order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= shape[order[place]];
  }
  return strides;
}

int64_t extent(Sizes shape, Axes axes) {
  int64_t product = 1;
  for (const int axis : axes) {
    product *= shape[axis];
  }
  return product;
}

std::optional<int64_t> joint_stride(Sizes shape, Sizes strides, Axes axes, int64_t otherwise) {
  std::optional<int64_t> stride;
  for (const int axis : axes) {
    if (shape[axis] != 1) {
      if (stride && *stride != strides[axis] * shape[axis]) {
        return std::nullopt;
      }
      stride = strides[axis];
    }
  }
  return stride.value_or(otherwise);
}

Walk::Walk(Sizes all_sizes, Sizes all_strides, Axes axes) {
  for (const int axis : axes) {
    if (all_sizes[axis] == 1) {
      continue;
    }
    if (!sizes.empty() && strides.back() == all_strides[axis] * all_sizes[axis]) {
      sizes.back() *= all_sizes[axis];
      strides.back() = all_strides[axis];
    } else {
      sizes.push_back(all_sizes[axis]);
      strides.push_back(all_strides[axis]);
    }
  }
}

std::optional<int64_t> pixel_stride(Sizes shape, Sizes strides) {
  if (shape[1] > 1 && strides[1] != 1) {
    return std::nullopt;
  }
  const Order order = channels_last(shape.size());
  return joint_stride(shape, strides, Axes(order).first(order.size() - 1), shape[1]);
}

}  // namespace lamina
