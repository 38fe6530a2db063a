// Reasoning about how a tensor's axes lie in memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/shape.h"

namespace lamina {

/// A permutation of the axes, from the slowest in memory to the fastest.
using Order = std::vector<int>;
using Axes = std::span<const int>;

Order row_major(size_t rank);

/// Batch, then space, then channels. The rank is at least two.
Order channels_last(size_t rank);

/// The order that the strides have. Axes of size one keep their row-major place, unless the others
/// are channels-last and not row-major.
Order order_of(Sizes shape, Sizes strides);

/// Dense in that order.
Strides strides_in(Sizes shape, Axes order);

/// The product of the sizes of some axes.
int64_t extent(Sizes shape, Axes axes);

/// The one stride with which an index can run through all these axes, if there is one.
/// Any would do where they have a single element; it is then `otherwise`.
std::optional<int64_t> joint_stride(Sizes shape, Sizes strides, Axes axes, int64_t otherwise = 1);

/// Some axes of a tensor, through which one index runs.
struct Walk {
  Walk() = default;
  Walk(Sizes all_sizes, Sizes all_strides, Axes axes);

  int64_t offset(int64_t index) const {
    int64_t result = 0;
    for (size_t axis = sizes.size(); axis-- > 1;) {
      result += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    return sizes.empty() ? 0 : result + index * strides[0];
  }

  Shape sizes;
  Strides strides;
};

/// The distance from each pixel to the next, through all images, if the channels are adjacent and
/// there is such a distance. It may exceed their count, as in a slice of a wider tensor.
std::optional<int64_t> pixel_stride(Sizes shape, Sizes strides);

}  // namespace lamina
